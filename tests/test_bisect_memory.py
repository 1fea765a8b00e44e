"""bisect finds unseen writes, reads of unwritten memory, crashes and hangs in a PyTorch job."""

import pytest
from support import job, marked_line, record, report, slow, where


@pytest.mark.parametrize(
    ("faults", "job_status", "kind", "step", "op"),
    [
        ("overrun", 0, "unseen_write", 9, None),
        slow("native_nan", 0, "unseen_write", 9, None),
        slow("index", 1, "unseen_write", 9, None),
        slow("late", 0, "unseen_write", 8, None),
        slow("dormant", 0, "unseen_write", 5, None),
        ("rows deterministic", 0, "uninitialised_read", 9, "aten.empty"),
        slow("gradient deterministic", 0, "uninitialised_read", 9, "aten.empty_like"),
        slow("moment", 1, "unseen_write", 9, None),
        slow("resize deterministic", 0, "uninitialised_read", 9, "aten.resize_"),
        slow("preallocated deterministic", 0, "uninitialised_read", 9, "aten.empty"),
        slow("segfault", 139, "fault", 9, None),
    ],
)
def test_cause_is_found(tmp_path, faults, job_status, kind, step, op):
    record(tmp_path / "run", job("memory.py", *faults.split()), status=job_status)
    verdict = report("bisect", tmp_path / "run", status=1)
    assert where(verdict["findings"][0]) == (kind, step, op, marked_line("memory.py", faults.split()[0]))
    assert verdict["replay"]["fidelity"] == "exact"


def test_harmless_native_writes_are_not_accused(tmp_path):
    """The replay also rolls through steps without events, in which the weights change unobserved."""
    record(tmp_path / "run", job("memory.py", "log", "traps"), "--snapshot-every", 5)
    findings = report("bisect", tmp_path / "run", status=1)["findings"]
    assert [where(each) for each in findings] == [
        ("non_finite", 9, "aten.sqrt", marked_line("memory.py", "log"))
    ]


@pytest.mark.exhaustive
def test_leftovers_that_differ_between_runs(tmp_path):
    record(tmp_path / "good", job("memory.py"))
    record(tmp_path / "bad", job("memory.py", "rows"))
    finding = report("bisect", tmp_path / "good", tmp_path / "bad", status=1)["findings"][0]
    assert where(finding) == ("uninitialised_read", 9, "aten.empty", marked_line("memory.py", "rows"))


@pytest.mark.exhaustive
def test_hang_is_named_at_its_line(tmp_path):
    record(tmp_path / "run", job("memory.py", "sleep"), "--hang-timeout", 5, "--on-hang", "kill", status=137)
    finding = report("bisect", tmp_path / "run", status=1)["findings"][0]
    assert where(finding) == ("stuck", 9, None, marked_line("memory.py", "sleep"))
