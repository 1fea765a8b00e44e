import shutil

import pytest
from support import job, record


@pytest.fixture(scope="session")
def healthy(tmp_path_factory):
    """A finished trace of 20 steps, with every snapshot. Tests must not change it."""
    trace = tmp_path_factory.mktemp("healthy") / "run"
    record(trace, job("faults.py"), "--snapshot-every", 1)
    return trace


@pytest.fixture
def copy(healthy, tmp_path):
    return shutil.copytree(healthy, tmp_path / "run")
