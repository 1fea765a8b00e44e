"""The logs alone explain a hang. The ranks are simulated, so that there can be many."""

import sys

import pytest
from support import ROOT, record, report, slow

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
    job = [sys.executable, ROOT / "bench/simulated_ranks.py", ranks, fault, culprit]
    record(trace, job, status=int(fault != "none"))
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
