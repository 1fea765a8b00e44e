"""After SIGKILL at a random moment, the trace is whole up to where it was, and nothing is left behind."""

import fcntl
import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import h5py
import pytest
from disturbance import IN_NAMESPACES, eventually, need_namespaces, read_proc
from support import STEPTRACE, assert_jumps_exactly, contents, job, record, report, run, slow, steptrace

VICTIMS = ["job", "recorder", "record", "group", "group and recorder", "namespace"]
STEPS = 600  # a spool fills in about 250
EVERY_STEP = ("--snapshot-every", 1)


@pytest.fixture(scope="module")
def unkilled(tmp_path_factory, steady):
    trace = tmp_path_factory.mktemp("unkilled") / "run"
    return trace, record(trace, [steady, f"steps={STEPS}"], *EVERY_STEP).stdout


def kill(family, process, victims, program):
    if victims == "namespace":  # unshare's child is the first process in it
        family.send([each for each in family.find(STEPTRACE) if is_first_process(each)], signal.SIGKILL)
        return
    chosen = {"job": family.find(program), "record": [process.pid], "recorder": []}.get(
        victims, [-process.pid]
    )
    family.send(chosen + family.recorders() * ("recorder" in victims), signal.SIGKILL)


def is_first_process(process):
    return b"\t1\nNSpgid" in read_proc(process, "status")


def start(family, command, victims, flags):
    if victims == "namespace":
        need_namespaces()
    process = family.record(command, *flags, within=IN_NAMESPACES * (victims == "namespace"))
    eventually((family.trace / "run.h5").exists)
    return process


def snapshot_digests(trace, step):
    with h5py.File(trace / f"attempt-0/rank-0/snapshot-{step:09}.h5") as file:
        return file["values"]["digest_low"].tolist()


def assert_whole(trace, unkilled, shown):
    """verify holds each byte against its digest, and this holds the digests against the unkilled run's."""
    assert not list(trace.rglob("*.partial"))
    assert report("verify", trace, status=0)["intact"]
    for step in shown["snapshots"][-3:]:
        assert snapshot_digests(trace, step) == snapshot_digests(unkilled, step)
    if shown["steps"]:
        compared = json.loads(steptrace("diff", "--json", unkilled, trace).stdout)
        assert compared["findings"] == [], compared


@pytest.mark.parametrize("seed", [seed if seed < 12 else slow(seed) for seed in range(980)])
def test_kill(family, steady, unkilled, seed):
    victims = VICTIMS[seed % len(VICTIMS)]
    chance = random.Random(seed)
    every = chance.choice([1, 1, 7, None])  # by default old snapshots thin out
    moment = chance.choice([0, STEPS, *chance.sample(range(STEPS), 8)])  # also at the start and at the end
    flags = ("--snapshot-every", every) if every else ()
    with start(family, [steady, f"steps={STEPS}"], victims, flags) as process:
        output = "".join(process.stdout.readline() for _ in range(moment))
        before = (
            report("show", family.trace, status=0) if chance.random() < 0.5 else {"steps": 0, "snapshots": []}
        )
        time.sleep(chance.random() / 200)
        kill(family, process, victims, steady)
        output += process.stdout.read()
    family.await_end()
    shown = report("show", family.trace, status=0)
    assert unkilled[1].startswith(output)
    assert victims != "recorder" or (process.returncode, output) == (0, unkilled[1])
    printed = min(output.count("\n"), STEPS)
    assert max(printed, before["steps"]) <= shown["steps"] <= printed + 1
    assert shown["status"] == "killed" or (shown["status"], shown["steps"]) == ("finished", STEPS)
    assert not every or set(before["snapshots"]) <= set(shown["snapshots"])
    assert max(before["snapshots"], default=0) <= max(shown["snapshots"], default=0)
    assert_whole(family.trace, unkilled[0], shown)
    assert report("show", family.trace, status=0) == shown
    if shown["steps"] and seed % 5 == 0:
        assert report("replay", family.trace, "--step", shown["steps"] - 1, status=0)["fidelity"] == "exact"


@pytest.mark.parametrize("seed", [seed if seed == 4 else slow(seed) for seed in range(20)])
def test_kill_pytorch(family, seed):
    victims = VICTIMS[seed % len(VICTIMS)]
    chance = random.Random(seed)
    command = job("module_level.py", "500")
    with start(family, command, victims, ()) as process:
        output = "".join(process.stdout.readline() for _ in range(chance.randrange(1, 400)))
        time.sleep(chance.random() / 100)
        kill(family, process, victims, command[0])
        output += process.stdout.read()
    family.await_end()
    shown = report("show", family.trace, status=0)
    assert not list(family.trace.rglob("*.partial"))
    assert report("verify", family.trace, status=0)["intact"]
    assert shown["steps"] >= output.count("\n")
    assert (shown["status"], shown["steps"]) == ("finished", 500) or shown["status"] == "killed"
    assert_jumps_exactly(family.trace, shown["steps"] - 1, most_steps=shown["steps"])


def stall_recorder(family, process):
    """Leaves all records in spools, and a half-written file."""
    for expected in range(10):
        assert process.stdout.readline().startswith(f"{expected} ")
    family.send(family.recorders(), signal.SIGKILL)
    (family.trace / "attempt-0/rank-0/snapshot-000000011.h5.1.partial").write_bytes(b"torn")


@pytest.mark.parametrize("seed", [seed if seed < 2 else slow(seed) for seed in range(40)])
def test_recovery_is_killed(family, steady, unkilled, seed):
    chance = random.Random(seed)
    with family.record([steady, f"steps={STEPS}", "wait=10"], "--snapshot-every", 100) as process:
        stall_recorder(family, process)
        print(file=process.stdin, flush=True)
        while not process.stdout.readline().endswith("files\n"):
            pass
        time.sleep(chance.random() / 30)
        process.kill()
    family.await_end()
    shown = report("show", family.trace, status=0)
    assert shown["steps"] == STEPS
    assert_whole(family.trace, unkilled[0], shown)


def test_readers_recover_at_once_and_without_writing(family, steady, unkilled, tmp_path):
    with family.record([steady, f"steps={STEPS}", "wait=10"], *EVERY_STEP) as process:
        stall_recorder(family, process)
        os.killpg(process.pid, signal.SIGKILL)
    family.await_end()
    kept = shutil.copytree(family.trace, tmp_path / "kept")
    readers = [family.start(STEPTRACE, "show", family.trace, "--json") for _ in range(4)]
    (shown,) = {reader.communicate()[0] for reader in readers}
    assert json.loads(shown)["steps"] == 10
    assert_whole(family.trace, unkilled[0], json.loads(shown))
    assert contents(family.trace) == {
        name: each for name, each in contents(kept).items() if name.suffix != ".partial"
    }
    need_namespaces()
    script = 'mount --bind -o ro "$1" "$2" && "$0" show "$2" --json && "$0" replay "$2" --step 9 >&2'
    read_only = run(*IN_NAMESPACES, "sh", "-c", script, STEPTRACE, kept, family.trace)
    assert read_only.returncode == 0, read_only.stderr
    for field in "status", "steps", "snapshots", "symptom", "notes":  # the litter still takes space there
        assert json.loads(read_only.stdout)[field] == json.loads(shown)[field]


def test_a_file_that_is_being_written_is_not_litter(family, steady):
    record(family.trace, [steady])
    with open(family.trace / "verdict-1-attempt-0.h5.1.partial", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        report("show", family.trace, status=0)
        assert Path(file.name).exists()
    report("show", family.trace, status=0)
    assert not Path(file.name).exists()


@pytest.mark.parametrize("whole_group", [False, True])
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
@pytest.mark.parametrize("command", [("replay", "--step", 5), ("bisect",)], ids=lambda words: words[0])
def test_interrupted_replay_leaves_nothing(family, steady, tmp_path, command, name, whole_group):
    record(family.trace, [steady, "linger=5", "abort=5"], status=128 + signal.SIGABRT)
    before = contents(family.trace)
    shared = Path(f"/dev/shm/lingering-{os.getpid()}")
    (tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(tmp_path / "tmp"), "LINGERING": shared.name}
    with family.start(
        "env", "--default-signal", STEPTRACE, command[0], family.trace, *command[1:], env=env
    ) as process:
        eventually(shared.exists)
        family.send([-process.pid if whole_group else process.pid], signal.Signals[name])
    assert process.returncode == -signal.Signals[name]
    if name == "SIGKILL":
        family.await_end()
    assert (family.members(), list((tmp_path / "tmp").iterdir()), shared.exists()) == ([], [], False)
    assert contents(family.trace) == before
