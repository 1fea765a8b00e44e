"""The logs alone explain a hang. The ranks are simulated, so that there can be many."""

import sys

import pytest
from support import ROOT, job, record, report, slow

FAULTS = {
    "skip": "rank {0} called all_reduce of 64 float32, but ranks",
    "extra": "rank {0} called broadcast",
    "size": "rank {0} called all_reduce of 65 float32",
    "dtype": "rank {0} called all_reduce of 64 int32",
    "cycle": "wait for each other",
    "send": "wait for each other",
    "evaluation": "wait for each other",
    "stuck": "rank {0} is stuck",
    "dead": "rank {0} ended first",
    "exit": "rank {0} exited",
}


def simulate(trace, ranks, fault, culprit):
    command = [sys.executable, ROOT / "bench/simulated_ranks.py", ranks, fault, culprit]
    record(trace, command, status=int(fault != "none"))
    return report("show", trace, status=0)


def assert_explained(trace, ranks, fault, culprit):
    shown = simulate(trace, ranks, fault, culprit)
    assert (shown["ranks"], shown["symptom"]["rank"]) == (ranks, culprit), shown
    assert FAULTS[fault].format(culprit) in shown["symptom"]["message"]
    assert shown["status"] == ("failed" if fault == "dead" else "hung")
    assert any(f"rank {culprit} " in line for line in shown["waits"])
    verdict = report("bisect", trace, status=1)
    finding = verdict["findings"][0]
    kind = {"stuck": "stuck", "dead": "dead_rank"}.get(fault, "collective_mismatch")
    assert (finding["kind"], finding["step"], finding["rank"]) == (kind, 7, culprit)


@pytest.mark.parametrize("culprit", [0, 5, 15])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_is_named(tmp_path, fault, culprit):
    assert_explained(tmp_path / "run", 16, fault, culprit)


@pytest.mark.parametrize("fault", [fault if fault == "cycle" else slow(fault) for fault in FAULTS])
def test_the_cause_is_named_among_1024_ranks(tmp_path, fault):
    assert_explained(tmp_path / "run", 1024, fault, 613)


def test_ranks_that_agree_are_clean(tmp_path):
    shown = simulate(tmp_path / "run", 16, "none", 0)
    assert (shown["status"], shown["steps"], shown["waits"]) == ("finished", 10, [])
    assert report("bisect", tmp_path / "run", status=0)["verdict"] == "clean"


@pytest.mark.parametrize(
    ("pattern", "kind", "step", "rank"),
    [
        ("join_then_stuck", "stuck", 24, 2),
        ("join_then_size", "collective_mismatch", 23, 2),
        ("rotating_root", "stuck", 7, 2),
        ("posted_ahead", "stuck", 7, 2),
        ("wrapped_error", "dead_rank", 7, 2),
        ("skip_that_fits", "collective_mismatch", 4, 2),
        ("all_send_first", "collective_mismatch", 7, None),
    ],
)
def test_legal_patterns_do_not_hide_the_cause(tmp_path, pattern, kind, step, rank):
    record(tmp_path / "run", job("patterns.py", pattern, 1), status=1)
    finding = report("bisect", tmp_path / "run", status=1)["findings"][0]
    assert (finding["kind"], finding["step"], finding["rank"]) == (kind, step, rank)


@pytest.mark.parametrize("pattern", ["join_then_raise", "own_nccl_error"])
def test_own_exception_is_the_symptom(tmp_path, pattern):
    record(tmp_path / "run", job("patterns.py", pattern, 1), status=1)
    symptom = report("show", tmp_path / "run", status=0)["symptom"]
    assert (symptom["kind"], symptom["rank"]) == ("exception", 2)


@pytest.mark.parametrize(
    ("pattern", "status"), [("stalled_batch", 1), ("preempted", 143), ("evaluating", 143)]
)
def test_no_rank_is_accused(tmp_path, pattern, status):
    record(tmp_path / "run", job("patterns.py", pattern, status), status=status)
    assert all(each["rank"] is None for each in report("bisect", tmp_path / "run", status=125)["findings"])


@pytest.mark.parametrize("pattern", ["roomy_receive", "graphed", "no_optimizer"])
def test_legal_patterns_are_clean(tmp_path, pattern):
    record(tmp_path / "run", job("patterns.py", pattern, 0))
    assert report("bisect", tmp_path / "run", status=0)["reason"].startswith("8 steps finished")
