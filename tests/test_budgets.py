"""The disk, memory and overhead budgets, and snapshots on request."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from disturbance import compiled, eventually
from support import (
    JOBS,
    ROOT,
    STEPTRACE,
    assert_jumps_exactly,
    environment,
    job,
    on_mock,
    record,
    report,
    run,
    steptrace,
)
from test_native import TRAINER

sys.path.insert(0, str(ROOT / "bench"))
from gauges import MIB, Watched, recording, size_on_disk


@pytest.fixture(scope="module")
def hoard(tmp_path_factory):
    program, library = tmp_path_factory.mktemp("hoard") / "hoard", Path(sys.prefix, "lib/steptrace")
    flags = f"-I{ROOT / 'include'}", f"-L{library}", f"-Wl,-rpath,{library}", "-lsteptrace"
    built = run("gcc", "-O1", JOBS / "hoard.c", "-o", program, *flags)
    assert built.returncode == 0, built.stderr
    return lambda **options: [str(program), *(f"{name}={value}" for name, value in options.items())]


@pytest.fixture(params=["as it is", "slow"])
def disk(request, tmp_path):
    is_slow = request.param == "slow"
    return {"LD_PRELOAD": str(compiled("slow_sync.c", tmp_path, "-shared", "-fPIC"))} if is_slow else {}


def two_ranks(command):
    return ["env", "WORLD_SIZE=2", "LOCAL_WORLD_SIZE=2", *map(str, job("launch.py", "0,1", *command))]


def record_within(trace, command, budget, *flags, **variables):
    """Returns what `show` says. The budget must hold at every look."""
    words = recording(trace, command, "--disk-budget", budget, *flags)
    with subprocess.Popen(words, env=environment(**variables), stderr=subprocess.PIPE, text=True) as process:
        sizes = []
        while process.poll() is None:
            sizes.append(size_on_disk(trace))
            time.sleep(0.05)
        said = process.stderr.read()
    assert process.returncode == 0, said
    assert max(*sizes, size_on_disk(trace)) <= budget
    assert said.count("is used up") == 1, said
    assert "recording stopped" not in said
    assert report("verify", trace, status=0)["intact"]
    return report("show", trace, status=0)


def is_replayable(shown, step):
    return any(each["first"] <= step <= each["last"] for each in shown["replayable"])


@pytest.fixture(scope="module")
def long_run(tmp_path_factory, hoard):
    trace = tmp_path_factory.mktemp("long") / "run"
    return trace, record_within(trace, hoard(steps=3000, batch=4, bad=1000, pause=100), 4 * MIB)


def test_old_records_give_way_and_the_newest_and_the_anomalys_stay(long_run):
    trace, shown = long_run
    assert shown["steps"] == 3000
    assert min(shown["disk"]["digest_only_steps"], shown["disk"]["dropped_steps"]) > 100
    assert shown["disk"]["budget"] == 4 * MIB
    assert shown["disk"]["bytes"] == sum(path.stat().st_size for path in trace.rglob("*") if path.is_file())
    assert [is_replayable(shown, step) for step in (0, 500, 1000, 2000, 2999)] == [1, 0, 1, 0, 1]
    finding = report("bisect", trace, status=1)["findings"][0]
    assert (finding["kind"], finding["step"], finding["kernel"]) == ("non_finite", 1000, "divide")


def test_exactly_the_listed_steps_replay(long_run):
    trace, shown = long_run
    for stretch in shown["replayable"]:
        assert_jumps_exactly(trace, stretch["first"])
        assert_jumps_exactly(trace, stretch["last"], most_steps=stretch["last_rolled"] + 4)
        for step in {stretch["first"] - 1, stretch["last"] + 1} - {-1, 3000}:
            assert "no longer reachable" in report("replay", trace, "--step", step, status=2)["error"]
    text = steptrace("show", trace).stdout
    assert f"steps {shown['replayable'][-1]['first']} to 2999" in text
    assert f"{shown['disk']['dropped_steps']} were dropped" in text


@pytest.mark.parametrize(
    ("shift", "status", "said"),
    [(9999, 125, "dropped others"), (1500, 125, "may have parted"), (2990, 1, "batch differs")],
)
def test_dropped_steps_never_count_as_equal(tmp_path, hoard, long_run, shift, status, said):
    record(tmp_path / "run", hoard(steps=3000, batch=4, bad=1000, shift=shift))
    result = steptrace("diff", tmp_path / "run", long_run[0])
    assert result.returncode == status
    assert said in result.stdout


@pytest.mark.parametrize("astray", [-1, 599])
def test_ranks_that_dropped_different_steps_are_still_matched(tmp_path, hoard, astray):
    command = two_ranks(hoard(steps=600, batch=2, astray=astray, pause=100))
    shown = record_within(tmp_path / "run", command, 4 * MIB)
    assert shown["disk"]["dropped_steps"] > 0
    symptom = shown["symptom"] and (shown["symptom"]["kind"], shown["symptom"]["step"])
    assert symptom == (("collective_mismatch", astray) if astray > 0 else None)


@pytest.mark.parametrize(
    ("budget", "bad", "kept"),
    [(7, 5, [0, 5, 10, 11]), (5, 5, [5, 10, 11]), (3, 5, [5, 11]), (2, 5, [5]), (2, -1, [11])],
)
def test_pinned_snapshots_give_way_in_order(tmp_path, hoard, budget, bad, kept):
    command = hoard(steps=12, weights=1100, bad=bad)
    shown = record_within(tmp_path / "run", command, budget * MIB, "--snapshot-every", 1)
    assert shown["snapshots"] == kept
    assert (shown["disk"]["refused_snapshots"] > 0) == (11 not in kept)


@pytest.mark.parametrize("lasting", [0, 1])
def test_an_anomaly_that_cannot_be_replayed_keeps_its_step_and_leaves_its_room(
    tmp_path, hoard, disk, lasting
):
    command = hoard(steps=340, batch=40, bad=190, lasting=lasting, pause=1000)
    shown = record_within(tmp_path / "run", command, 4 * MIB, "--snapshot-every", 100, **disk)
    assert [is_replayable(shown, step) for step in (190, 339)] == [0, 1]
    assert (shown["symptom"]["step"], "dropped" in shown["symptom"]["message"]) == (190, False)
    assert "no longer reachable" in report("bisect", tmp_path / "run", status=125)["reason"]


def test_spare_snapshots_give_way_before_an_anomalys_records(tmp_path, hoard, disk):
    command = hoard(steps=400, weights=100, batch=40, bad=119, pause=1000)
    shown = record_within(tmp_path / "run", command, 4 * MIB, "--snapshot-every", 20, **disk)
    assert [is_replayable(shown, step) for step in (118, 119, 399)] == [1, 1, 1]


def test_a_recorder_that_falls_behind_keeps_the_anomalys_records(family, hoard):
    command = hoard(steps=400, weights=100, batch=40, bad=119, pause=5000)
    with family.record(command, "--disk-budget", "4M", "--snapshot-every", 20) as process:
        eventually(lambda: list(family.trace.glob("*/*/snapshot-*1[68]0.h5")) or process.poll() is not None)
        recorders = family.recorders()
        family.send(recorders, signal.SIGSTOP)
        time.sleep(0.5)
        family.send(recorders, signal.SIGCONT)
        process.communicate()
    shown = report("show", family.trace, status=0)
    assert [is_replayable(shown, step) for step in (118, 119)] == [1, 1]


def test_warning_gives_the_size_of_a_snapshot_that_does_not_fit(tmp_path, hoard):
    said = record(tmp_path / "run", hoard(weights=3072), "--disk-budget", "2M").stderr
    assert "snapshots, of 3.0 MiB or more, are not kept" in said


def test_restarts_share_the_budget(tmp_path, hoard):
    command = [
        "sh",
        "-c",
        'for i in 1 2 3 4 5 6; do "$@"; done',
        "sh",
        *hoard(steps=150, weights=500, batch=8),
    ]
    shown = record_within(tmp_path / "run", command, 4 * MIB)
    assert is_replayable(shown, 149)
    assert shown["snapshots"][-1] > 0


def test_inputs_beyond_the_budget_keep_their_digests(tmp_path, hoard):
    said = record(tmp_path / "run", hoard(batch=3000), "--disk-budget", "2M").stderr
    assert said.count("cannot be replayed") == 1
    shown = report("show", tmp_path / "run", status=0)
    assert (shown["steps"], shown["replayable"]) == (10, [])


def test_large_inputs_do_not_make_a_file_for_each_step(tmp_path, hoard):
    shown = record_within(tmp_path / "run", hoard(steps=400, batch=200), 8 * MIB)
    assert (shown["disk"]["dropped_steps"], len(list(tmp_path.rglob("digests-*"))) < 10) == (0, True)
    assert shown["disk"]["digest_only_steps"] > 300
    assert is_replayable(shown, 399)


def test_state_beyond_the_memory_budget_is_streamed_and_stored_once(tmp_path, hoard):
    trace, state = tmp_path / "run", 140 * MIB
    command = hoard(steps=4, weights=40 << 10, frozen=100 << 10)
    for words in (
        recording(trace, command, "--snapshot-every", 1, "--memory-budget", "64M"),
        [STEPTRACE, "replay", str(trace), "--step", "3"],
    ):
        watched = Watched(words)
        peak = max(sum(each.memory for each in sample.values()) for sample in watched.samples(0.02))
        output = watched.process.communicate()[0]
        assert (watched.process.returncode, peak < state + 64 * MIB) == (0, True)
    assert "bit for bit" in output
    shown = report("show", trace, status=0)
    assert (shown["snapshots"], shown["memory"]["streamed_snapshots"]) == ([0, 1, 2, 3], 4)
    assert 260 * MIB < shown["disk"]["snapshot_bytes"] < 261 * MIB
    assert report("verify", trace, status=0)["intact"]


def test_streams_keep_to_the_disk_budget(tmp_path, hoard):
    flags = "--snapshot-every", 1, "--memory-budget", "64M"
    assert record_within(tmp_path / "run", hoard(steps=4, weights=20 << 10), 40 * MIB, *flags)[
        "snapshots"
    ] == [3]
    assert_jumps_exactly(tmp_path / "run", 3)


@pytest.mark.parametrize(("budget", "slots"), [("100M", 1), ("400M", 2)])
def test_one_slot_is_used_where_two_do_not_fit(tmp_path, hoard, budget, slots):
    record(
        tmp_path / "run", hoard(steps=6, weights=18 << 10), "--snapshot-every", 1, "--memory-budget", budget
    )
    shown = report("show", tmp_path / "run", status=0)
    assert (len(shown["snapshots"]), shown["memory"]["streamed_snapshots"]) == (6, 0)
    assert 18 * MIB < shown["memory"]["snapshot_bytes"] <= slots * 20 * MIB


def test_device_tensors_are_streamed(tmp_path):
    command = ["env", "STEPTRACE_MEMORY_BUDGET=32768", TRAINER]
    assert record(tmp_path / "run", command, "--snapshot-every", 1, env=on_mock()).stdout
    shown = report("show", tmp_path / "run", status=0)
    assert len(shown["snapshots"]) == shown["memory"]["streamed_snapshots"] == 20
    assert report("verify", tmp_path / "run", status=0)["intact"]
    assert_jumps_exactly(tmp_path / "run", 12)


def test_overhead_budget_sets_the_cadence(tmp_path, hoard):
    counts = []
    for budget in ("0.001%", "100%"):
        record(tmp_path / budget, hoard(steps=40, weights=20 << 10, pause=20000), "--overhead-budget", budget)
        shown = report("show", tmp_path / budget, status=0)
        assert shown["overhead"]["budget"] == pytest.approx(float(budget[:-1]) / 100)
        assert 0 < shown["overhead"]["snapshots"] < 1
        counts.append(shown["snapshots"][-1])
    assert counts[0] < 16 <= counts[1]


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--overhead-budget=0.01", "a percentage"),
        ("--disk-budget=1K", "at least 512K"),
        ("--memory-budget=1M", "at least 64M"),
    ],
)
def test_impossible_budgets_are_refused(tmp_path, flag, said):
    result = steptrace("record", "-o", tmp_path / "run", flag, "--", "true")
    assert (result.returncode, said in result.stderr, os.listdir(tmp_path)) == (2, True, [])


def test_all_ranks_take_the_snapshot_that_is_asked_for(tmp_path, hoard):
    trace, command = tmp_path / "run", two_ranks(hoard(steps=100_000, pause=10000))
    with subprocess.Popen(recording(trace, command, "--snapshot-every", 10**6), cwd=tmp_path) as process:
        try:
            while len(list(trace.glob("*/*/records-000001-*"))) < 2 and process.poll() is None:
                time.sleep(0.05)
            assert "passed it" in report("snapshot", trace, "--step", 1, status=125)["reason"]
            taken = report("snapshot", trace, status=0)
        finally:
            (tmp_path / "stop").touch()
    assert (taken["taken"], taken["ranks"]) == (True, 2)
    for rank in trace.glob("attempt-0/rank-*"):
        assert max(rank.glob("snapshot-*")).name == f"snapshot-{taken['step']:09}.h5"
    assert not (trace / "snapshot-wanted").exists()
    assert "not running" in report("snapshot", trace, status=2)["error"]
