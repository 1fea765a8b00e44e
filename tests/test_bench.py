"""The benchmark's harness. No timing is asserted."""

import sys

import pytest
from support import ROOT, run

sys.path.insert(0, str(ROOT / "bench"))
import turns

# In each turn it logs its name in capitals. A detached child keeps logging it in lower case.
JOB = """
import os, sys, time
name, path, steps = sys.argv[1:]
log = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
channel, job = int(os.environ["BENCH_CHANNEL"]), os.getpid()
if os.fork() == 0:
    os.setsid()
    os.close(channel)
    while os.getppid() == job:
        os.write(log, name.encode())
        time.sleep(0.002)
    os._exit(0)
for _ in range(int(steps)):
    os.write(channel, b"\\n")
    os.read(channel, 1)
    os.write(log, f"[{name.upper()}".encode())
    time.sleep(0.05)
    os.write(log, b"]")
os.write(channel, b"\\n")
os.read(channel, 1)
"""


def play(log, **counts):
    """Each count is of the timed turns that a player is given, and of the steps that its job has."""
    players = [
        turns.Player(name, [sys.executable, "-c", JOB, name, log, steps], timed)
        for name, (timed, steps) in counts.items()
    ]
    turns.take_turns(players, warm_up=1)
    return players, [each.partition("]")[0] for each in log.read_text().split("[")[1:]]


def test_turns_alternate_and_background_work_stays_in_its_own(tmp_path):
    players, played = play(tmp_path / "log", a=(3, 4), b=(3, 4), c=(1, 2))
    assert "".join(turn[0] for turn in played) == "CBA" + "ABC" + "BA" + "AB"
    assert [(len(each.times), each.failed) for each in players] == [(3, False), (3, False), (1, False)]
    assert all(set(turn.lower()) == {turn[0].lower()} for turn in played), played
    assert any(turn[1:] for turn in played)


def test_a_job_that_ends_early_fails_alone(tmp_path):
    players, _ = play(tmp_path / "log", a=(3, 4), b=(3, 2))
    assert [(len(each.times), each.failed) for each in players] == [(3, False), (1, True)]


def test_ratios_pair_turns_and_the_total_holds_the_backlog():
    plain = turns.Player("plain", [], 4, times=[1, 10, 100, 1000])
    other = turns.Player("other", [], 3, times=[4, 20, 300], backlog=9)
    assert turns.Ratio.of(other, plain) == turns.Ratio(low=2.5, median=3, high=3.5, total=3, pairs=3)


@pytest.mark.exhaustive
def test_the_command_runs_at_tiny_sizes():
    parts = ["fsdp2", "snapshots", "jump", "accuracy"]
    result = run(sys.executable, ROOT / "bench/run.py", *parts, "--tiny", "--turns", 1, "--replay-turns", 1)
    assert result.returncode == 0, result.stderr
    rows = {" ".join(line.split()) for line in result.stdout.splitlines()}
    assert {"the replay was exact", "steptrace right: step 14, overflow.py:21"} <= rows
    assert "failed" not in result.stdout
