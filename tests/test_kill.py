"""After SIGKILL at a random moment, the trace verifies and its last finished step replays."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import STEPTRACE, assert_jumps_exactly, environment, job, report, slow


def processes_of(trace):
    """The command and its recorder, which both have the trace on their command line."""
    found = []
    for entry in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = entry.read_bytes().split(b"\0")
        except OSError:
            continue
        if words[0] == os.fsencode(STEPTRACE) and os.fsencode(trace) in words:
            found.append(int(entry.parent.name))
    return found


def parent_of(process):
    """The recorder has a short-lived child while it takes stacks."""
    try:
        return int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])
    except OSError:
        return None


@pytest.mark.parametrize("seed", [seed if seed < 3 else slow(seed) for seed in range(30)])
def test_kill(tmp_path, seed):
    victims = ["job", "group", "recorder too"][seed % 3]
    chance = random.Random(seed)
    trace = tmp_path / "run"
    command = [STEPTRACE, "record", "-o", trace, "--", *job("module_level.py", "1000000")]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=environment(), start_new_session=True
    ) as process:
        for _ in range(chance.randrange(1, 400)):
            printed = int(process.stdout.readline().split()[0])
        time.sleep(chance.random() / 100)
        if victims == "job":
            os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), signal.SIGKILL)
        else:
            recorders = [each for each in processes_of(trace) if each != process.pid]
            recorders = [each for each in recorders if parent_of(each) not in (None, *recorders)]
            assert len(recorders) == 1
            os.killpg(process.pid, signal.SIGKILL)
            if victims == "recorder too":
                os.kill(recorders[0], signal.SIGKILL)
        process.stdout.read()
    assert report("verify", trace, status=0)["intact"]
    shown = report("show", trace, status=0)
    assert shown["status"] == "killed"
    assert shown["steps"] > printed
    assert_jumps_exactly(trace, shown["steps"] - 1, most_steps=shown["steps"])
    assert processes_of(trace) == []
