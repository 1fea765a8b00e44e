"""Faults on one rank of a DDP job, from record to the verdict."""

import signal
import subprocess
import time

import pytest
from forging import unwrite
from support import STEPTRACE, environment, launched, marked_line, record, report, slow, steptrace

STEP, RANK = 6, 1
WATCHED = ("--hang-timeout", 8, "--on-hang", "kill")


def bisect(tmp_path, ranks, fault, *flags, step=STEP, **variables):
    command = launched(ranks, "ranks.py", fault, step)
    steptrace("record", "-o", tmp_path / "run", *flags, "--", *command, env=environment(**variables))
    return report("bisect", tmp_path / "run", status=1)


def assert_first(verdict, kind, marker, step=STEP):
    finding = verdict["findings"][0]
    found = finding["kind"], finding["step"], finding["rank"], finding["source"]["line"]
    assert found == (kind, step, RANK, marked_line("ranks.py", marker)), verdict
    return finding


@pytest.mark.parametrize(
    ("ranks", "fault", "marker", "evidence"),
    [
        (2, "skip", "skip", "on rank 1: it tests a tensor that holds False"),
        slow(3, "extra", "extra", "in the minority"),
        slow(2, "shift", "shift", "is_due is False"),
        slow(2, "size", "size", "all_reduce of 5 float32"),
        slow(2, "dtype", "size", "all_reduce of 4 int32"),
        slow(3, "cycle", "cycle", 'if strikes("cycle", step)'),
        slow(3, "send", "send", "dist.send"),
        slow(2, "uneven", "uneven", "rank 0: all_reduce"),
    ],
)
def test_mismatch_is_followed_to_its_branch(tmp_path, ranks, fault, marker, evidence):
    verdict = bisect(tmp_path, ranks, fault, *WATCHED)
    finding = assert_first(verdict, "collective_mismatch", marker)
    assert evidence in "\n".join(finding["details"])
    assert (verdict["replay"]["symptom_reproduced"], verdict["replay"]["replays"]) == (True, 1)


@pytest.mark.exhaustive
def test_late_hang_reruns_only_the_last_steps(tmp_path):
    verdict = bisect(tmp_path, 2, "skip", *WATCHED, "--snapshot-every", 16, step=5000)
    assert_first(verdict, "collective_mismatch", "skip", 5000)
    assert (verdict["replay"]["replays"], verdict["replay"]["steps_run"]) == (1, 2 + 5001 - 4992)


@pytest.mark.exhaustive
def test_hang_that_gloo_times_out(tmp_path):
    assert_first(bisect(tmp_path, 2, "timeout"), "collective_mismatch", "skip")


@pytest.mark.exhaustive
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_stuck_rank_of_a_job_that_is_ended_from_outside(tmp_path, ending):
    trace = tmp_path / "run"
    command = [
        STEPTRACE,
        "record",
        "-o",
        trace,
        "--snapshot-every",
        1,
        "--",
        *launched(2, "ranks.py", "stuck"),
    ]
    with subprocess.Popen(list(map(str, command)), env=environment(), stderr=subprocess.DEVNULL) as job:
        for awaited in (f"snapshot-*{STEP}.h5", "stacks.h5"):
            while job.poll() is None and len(list(trace.glob(f"*/*/{awaited}"))) < 2:
                time.sleep(0.2)
            time.sleep(2)
        job.send_signal(ending)
    assert_first(report("bisect", trace, status=1), "stuck", "stuck")


@pytest.mark.parametrize("fault", ["loader", slow("stuck")])
def test_stuck_rank(tmp_path, fault):
    verdict = bisect(tmp_path, 2, fault, *WATCHED)
    assert_first(verdict, "stuck", fault)
    assert verdict["waits"][0].startswith("rank 0 waits for rank 1")


@pytest.mark.exhaustive
def test_dead_rank(tmp_path):
    finding = bisect(tmp_path, 3, "dead", KILL_RANK="1")["findings"][0]
    assert (finding["kind"], finding["step"], finding["rank"]) == ("dead_rank", STEP, RANK)


@pytest.mark.exhaustive
def test_crashed_rank(tmp_path):
    assert_first(bisect(tmp_path, 2, "crash"), "fault", "crash")


@pytest.mark.exhaustive
def test_crashed_rank_that_the_logs_do_not_show(tmp_path):
    record(tmp_path / "run", launched(2, "ranks.py", "crash"), status=1, env=environment(END_QUIETLY="1"))
    for path in tmp_path.glob("run/*/*/ended.h5"):
        unwrite(tmp_path / "run", path)
    assert report("show", tmp_path / "run", status=0)["symptom"]["kind"] == "exit"
    assert_first(report("bisect", tmp_path / "run", status=1), "fault", "crash")


@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", ["index", "finally"])
def test_other_ranks_are_victims_of_a_bad_index(tmp_path, fault):
    finding = assert_first(bisect(tmp_path, 2, fault, *WATCHED), "bad_index", "index")
    assert "index 27 is out of range" in finding["summary"]


def test_nan_is_followed_through_the_all_reduce(tmp_path):
    assert assert_first(bisect(tmp_path, 2, "nan"), "non_finite", "nan")["op"] == "aten.div"


@pytest.mark.exhaustive
@pytest.mark.parametrize("ranks", [2, 3])
def test_replica_drift(tmp_path, ranks):
    finding = assert_first(bisect(tmp_path, ranks, "drift"), "replica_drift", "drift")
    assert finding["tensor"].endswith("embed.weight")


@pytest.mark.exhaustive
def test_healthy_ranks_are_clean(tmp_path):
    record(tmp_path / "run", launched(3, "ranks.py", "none"))
    assert report("bisect", tmp_path / "run", status=0)["verdict"] == "clean"
