import shutil

import pytest
from disturbance import Family, compiled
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


@pytest.fixture(scope="session")
def steady(tmp_path_factory):
    return compiled("steady.c", tmp_path_factory.mktemp("steady"), "-lsteptrace")


@pytest.fixture
def family(tmp_path):
    made = Family(tmp_path)
    yield made
    made.end()
    shutil.rmtree(made.trace, ignore_errors=True)  # a thousand of them would fill a disk
