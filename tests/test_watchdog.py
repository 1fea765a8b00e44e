"""The watchdog: stacks, what counts as progress, and ending a job that hangs."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import h5py
import pytest
from forging import unwrite
from support import (
    BUILD,
    JOBS,
    STEPTRACE,
    environment,
    job,
    launched,
    marked_line,
    record,
    report,
    run,
    slow,
)

KILL = ("--hang-timeout", 1, "--on-hang", "kill")
# For jobs that must not count as hung: a loaded machine may hold a process up for a second.
PATIENT = ("--hang-timeout", 3, "--on-hang", "kill")
LONG_WORK = environment(WORK_SECONDS="5")


def ranks(*behaviours):
    return job("launch.py", ",".join(map(str, range(len(behaviours)))), *job("stalls.py", *behaviours))


def stacks_of(trace):
    """What the analysis is told: for each rank, a list of lines for each field."""
    result = run(BUILD / "print_stacks", trace)
    assert result.returncode == 0, result.stderr
    found = defaultdict(lambda: defaultdict(list))
    for line in result.stdout.splitlines():
        rank, field, text = line.split(" ", 2)
        found[int(rank)][field].append(text)
    return found


def threads_of(trace):
    """The names of the functions on each thread of rank 0, read with h5py alone."""
    threads = defaultdict(list)
    with h5py.File(trace / "attempt-0/rank-0/stacks.h5") as file:
        strings = file["strings"][:].tobytes()
        for entry in file["entries"][1:]:
            threads[entry["stream"]].append(strings[entry["name"] :].partition(b"\0")[0].decode())
    return list(threads.values())


def source(script, marker):
    line = marked_line(script, marker)
    return f"{script}:{line} {(JOBS / script).read_text().splitlines()[line - 1].strip()}"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def recording(trace, command, *flags):
    words = [str(word) for word in (STEPTRACE, "record", "-o", trace, *flags, "--", *command)]
    with subprocess.Popen(
        words,
        cwd=JOBS,
        env=environment(),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def compiled(directory, name, *options):
    library = Path(sys.prefix) / "lib/steptrace"
    linking = (f"-I{sys.prefix}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lsteptrace", "-pthread")
    result = run("gcc", "-g", *options, f"{name}.c", "-o", directory / name, *linking, cwd=JOBS)
    assert result.returncode == 0, result.stderr
    return directory / name


def interpreter(version):
    candidates = [
        *Path.home().glob(f".pyenv/versions/{version}.*/bin/python"),
        shutil.which(f"python{version}"),
    ]
    working = (each for each in candidates if each and run(each, "-V").returncode == 0)
    return next(working, None) or pytest.skip(f"Python {version} is not installed")


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14"])
def test_python_stacks(tmp_path, version):
    python = interpreter(version)
    command = job("launch.py", "0,1,2,3", python, "stalls.py", "sleep", "hold_the_gil", "spin_in_c", "spin")
    record(tmp_path / "run", command, *KILL, status=137, cwd=JOBS)
    stacks = stacks_of(tmp_path / "run")
    for rank, how in enumerate(["sleep", "hold_the_gil", "spin_in_c"]):
        assert stacks[rank]["source"] == [source("stalls.py", how)]
        assert stacks[rank]["python"][-2:] == [
            f"stalls.py:{marked_line('stalls.py', how)} in {how}",
            f"stalls.py:{marked_line('stalls.py', 'loop')} in <module>",
        ]
        assert (stacks[rank]["in_loader"], stacks[rank]["notes"]) == (["0"], [])
    assert stacks[0]["python"][0].endswith(" in Condition.wait")
    assert stacks[1]["native"][0].endswith("pause")
    assert any(frame.endswith(" in _PyEval_EvalFrameDefault") for frame in stacks[2]["native"])
    assert stacks[3]["python"][0].endswith(" in spin.<locals>.añadir_一")
    (other,) = (thread for thread in threads_of(tmp_path / "run") if "bystander" in thread)
    assert "_PyEval_EvalFrameDefault" in other
    assert report("show", tmp_path / "run", status=0)["status"] == "hung"
    assert report("verify", tmp_path / "run", status=0)["intact"]


@pytest.mark.parametrize(("how", "level"), [("spin", "-O2"), ("pause", "-O2"), ("pause", "-O0")])
def test_native_stacks(tmp_path, how, level):
    record(tmp_path / "run", [compiled(tmp_path, "stalls", level), how], *KILL, status=137, cwd=JOBS)
    stacks = stacks_of(tmp_path / "run")[0]
    assert stacks["source"] == [source("stalls.c", how)]
    own = [frame.split()[-1] for frame in stacks["native"] if frame.startswith("stalls.c:")]
    assert own == ["spin"] * (how == "spin") + ["stall", "main"]
    assert stacks["python"] == []


def test_taking_stacks_does_not_disturb_a_job(tmp_path):
    result = record(tmp_path / "run", [compiled(tmp_path, "stalls", "-O0"), "sensitive"])
    assert "disturbed" not in result.stderr
    assert "hung" not in result.stderr
    functions = {function for thread in threads_of(tmp_path / "run") for function in thread}
    assert {"wait_in_epoll", "wait_in_recv", "wait_in_write", "wait_in_poll", "sleep_in_turns"} <= functions


def test_without_ptrace_only_a_running_threads_native_stack_is_missing(tmp_path):
    command = (STEPTRACE, "record", "-o", tmp_path / "run", *KILL, "--", *ranks("spin_in_c", "sleep"))
    assert run(compiled(tmp_path, "without_ptrace"), *command, cwd=JOBS).returncode == 137
    stacks = stacks_of(tmp_path / "run")
    assert (stacks[0]["source"], stacks[0]["native"]) == ([source("stalls.py", "spin_in_c")], [])
    assert "ptrace is forbidden" in stacks[0]["notes"][0]
    assert stacks[1]["native"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_job_that_is_ended_from_outside_has_stacks(tmp_path, ending):
    trace = tmp_path / "run"
    with recording(trace, job("stalls.py", "sleep")) as process:
        wait_until((trace / "attempt-0/rank-0/stacks.h5").exists)
        wait_until(lambda: stacks_of(trace)[0]["source"] == [source("stalls.py", "sleep")])
        assert report("show", trace, status=0)["status"] == "running"
        os.killpg(process.pid, ending)
        process.wait()
        wait_until((trace / "attempt-0/rank-0/ended.h5").exists)
    stacks = stacks_of(trace)[0]
    assert stacks["source"] == [source("stalls.py", "sleep")]
    assert 0 < int(stacks["taken_at"][0]) < int(stacks["ended_at"][0]) < time.time_ns()
    assert not list(trace.glob("stall*"))


@pytest.mark.parametrize(
    ("how", "flags"), [("pause_until_watched", ()), ("pause_until_hung", ("--hang-timeout", 1))]
)
def test_job_that_moves_on_keeps_no_mark(tmp_path, how, flags):
    record(tmp_path / "run", job("stalls.py", how), *flags)
    assert report("show", tmp_path / "run", status=0)["status"] == "finished"
    assert stacks_of(tmp_path / "run")[0]["taken_at"] == ["0"]
    assert not list((tmp_path / "run").glob("**/sta*")) + list((tmp_path / "run").glob("progress"))


def test_rank_that_died_first_can_be_told(tmp_path):
    command = ranks("sleep", "die", "hold_the_gil")
    record(tmp_path / "run", command, "--snapshot-every", 1, *KILL, status=137)
    stacks = stacks_of(tmp_path / "run")
    ended, taken = ([int(stacks[rank][field][0]) for rank in range(3)] for field in ("ended_at", "taken_at"))
    assert 0 < ended[1] < min(taken[0], taken[2]) <= max(taken) < min(ended[0], ended[2])
    for rank in range(3):
        assert (tmp_path / f"run/attempt-0/rank-{rank}/snapshot-000000003.h5").exists()


def is_alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_kill_leaves_nothing_behind(tmp_path):
    restarts = ["sh", "-c", f'touch "{tmp_path}/pid-$$"; "$@"; "$@"; sleep 600', "sh"]
    record(tmp_path / "run", [*restarts, *ranks("leave_a_worker", "leave_a_worker")], *PATIENT, status=137)
    processes = [path.name.removeprefix("pid-") for path in tmp_path.glob("pid-*")]
    assert len(processes) == 6  # the shell, the launcher, two ranks and their workers
    wait_until(lambda: not any(map(is_alive, processes)))
    assert not (tmp_path / "run/attempt-1").exists()


@pytest.mark.parametrize("work", ["evaluate", "write_one_file", "write_many_files", slow("write_in_a_child")])
def test_work_on_one_rank_is_no_hang(tmp_path, work):
    record(tmp_path / "run", ranks(work, "wait"), *PATIENT, env=LONG_WORK)
    assert report("show", tmp_path / "run", status=0)["status"] == "finished"


def test_checkpoint_in_memory_is_no_hang(tmp_path):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        env = {**LONG_WORK, "CHECKPOINT": file.name}
        record(tmp_path / "run", job("stalls.py", "write_one_file"), *PATIENT, env=env)
    assert report("show", tmp_path / "run", status=0)["status"] == "finished"


def test_rank_that_is_still_loading_is_no_hang(tmp_path):
    flags = ("--hang-timeout", 0.75, "--on-hang", "kill")  # 3 s at the start
    record(tmp_path / "run", ranks("load", "wait"), *flags, env={**LONG_WORK, "STALL_STEP": "0"})
    assert report("show", tmp_path / "run", status=0)["steps"] == 6


def test_hang_in_step_0_is_found(tmp_path):
    flags = ("--hang-timeout", 0.5, "--on-hang", "kill")
    result = record(
        tmp_path / "run", job("stalls.py", "sleep"), *flags, status=137, env=environment(STALL_STEP="0")
    )
    assert "no progress for 2 s" in result.stderr


@pytest.mark.parametrize("output", ['>"$0"', '| tee "$0" >/dev/null'])
def test_polling_and_printing_are_no_progress(tmp_path, output):
    command = ["sh", "-c", f'"$@" {output}', tmp_path / "output", *job("stalls.py", "poll_and_print")]
    record(tmp_path / "run", command, *KILL, status=137)
    assert report("show", tmp_path / "run", status=0)["status"] == "hung"
    assert (tmp_path / "output").stat().st_size > 0


def test_progress_on_another_node_is_no_hang(tmp_path):
    """The test stands in for the other node's recorder."""
    trace = tmp_path / "run"
    with recording(trace, job("stalls.py", "sleep"), *PATIENT) as process:
        wait_until((trace / "progress").exists)
        for _ in range(100):
            (trace / "progress").touch()
            time.sleep(0.05)
        assert process.poll() is None
        assert process.wait(120) == 137


def test_stacks_are_ignored_if_the_rank_outlived_its_recorder(tmp_path):
    trace, rank = tmp_path / "run", tmp_path / "run/attempt-0/rank-0"
    with recording(trace, job("stalls.py", "wait")) as process:
        wait_until(lambda: run("cp", rank / "stacks.h5", tmp_path).returncode == 0)
        (tmp_path / "done").touch()
        assert process.wait() == 0
    unwrite(trace, rank / "ended.h5")
    shutil.copy(tmp_path / "stacks.h5", rank)
    assert stacks_of(trace)[0]["taken_at"] == ["0"]


def test_collective_that_times_out_leaves_each_ranks_line(tmp_path):
    record(
        tmp_path / "run", launched(2, "stuck_loader.py"), status=1, cwd=JOBS, env=environment(TIMEOUT="15")
    )
    stacks = stacks_of(tmp_path / "run")
    assert (stacks[0]["source"], stacks[0]["in_loader"]) == ([source("stuck_loader.py", "waits")], ["0"])
    assert (stacks[1]["source"], stacks[1]["in_loader"]) == ([source("stuck_loader.py", "stuck")], ["1"])
    assert any("c10d::Work::wait" in frame for frame in stacks[0]["native"])
    assert int(stacks[0]["ended_at"][0]) < int(stacks[1]["ended_at"][0])
