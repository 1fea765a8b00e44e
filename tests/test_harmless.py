"""Whatever happens to its recording, a job prints the same and exits the same, with at most one warning."""

import contextlib
import fcntl
import os
import pty
import select
import shlex
import signal
import sys
import termios
import time
from pathlib import Path

import pytest
from disturbance import IN_NAMESPACES, compiled, eventually, need_namespaces, state_of
from support import STEPTRACE, environment, job, record, report, run

EVERY_STEP = ("--snapshot-every", 1)
DEFAULTS = ["env", "--default-signal"]  # the tests' own caller may ignore some


def disturbed(family, command, disturb, *flags, **options):
    """Calls `disturb` where the job waits. Returns what steptrace printed before its summary."""
    plain = run(*command, input="\n")
    with family.record(command, *flags, **options) as process:
        output = ""
        while not output.endswith("waiting\n"):
            output += process.stdout.readline() or pytest.fail(process.stderr.read())
        disturb(process)
        rest, errors = process.communicate("\n", timeout=50)
    assert (process.returncode, output + rest) == (plain.returncode, plain.stdout)
    family.await_end()
    return warnings_in(errors)


def warnings_in(errors):
    return [
        line
        for line in errors.splitlines()
        if not line.startswith("steptrace: recorded ") and "bisect" not in line
    ]


def assert_gap(trace, words):
    assert report("verify", trace, status=0)["intact"]
    shown = report("show", trace, status=0)
    assert any("a gap" in note and words in note for note in shown["notes"]), shown
    assert not list(trace.rglob("*.partial"))
    return shown


def shell(script, *command):
    return ["sh", "-c", script, "sh", *command]


@pytest.mark.parametrize("flags", [EVERY_STEP, ()])
def test_recorder_is_killed(family, steady, flags):
    command = [steady, "wait=10", "status=7"]
    (warning,) = disturbed(family, command, lambda _: family.send(family.recorders(), signal.SIGKILL), *flags)
    assert "recorder was gone" in warning
    assert assert_gap(family.trace, "recorder was gone")["steps"] == 40
    assert not list(family.trace.rglob("*.spool"))
    assert report("replay", family.trace, "--step", 39, status=0)["fidelity"] == "exact"


def stop_recorder(family):
    recorders = family.recorders()
    family.send(recorders, signal.SIGSTOP)
    eventually(lambda: state_of(recorders[0]) == "T")


@pytest.mark.parametrize("flags", [EVERY_STEP, ()])
def test_recorder_is_stopped(family, steady, flags):
    (warning,) = disturbed(family, [steady, "wait=10"], lambda _: stop_recorder(family), *flags)
    assert "recorder was stopped" in warning
    assert assert_gap(family.trace, "recorder was stopped")["steps"] == 40


@pytest.mark.parametrize("is_killed", [False, True])
def test_recorder_is_lost_as_the_job_ends(family, steady, is_killed):
    def disturb(_):
        stop_recorder(family)
        family.send(family.recorders() * is_killed, signal.SIGKILL)

    warnings = disturbed(family, [steady, "wait=39"], disturb, "--snapshot-every", 100)
    shown = report("show", family.trace, status=0)
    assert (shown["status"], shown["steps"]) == ("finished", 40)
    assert len(warnings) == len(shown["notes"]) >= is_killed
    assert not list(family.trace.rglob("*.spool"))


def test_several_ranks_give_one_warning(family, steady):
    ranks = 'export WORLD_SIZE=3; for n in 0 1 2; do RANK=$n "$@" > /dev/null & done; wait'
    command = shell(f"echo waiting; read line; {ranks}", steady)
    assert len(disturbed(family, command, lambda _: family.send(family.recorders(), signal.SIGKILL))) == 1
    assert_gap(family.trace, "2 more")


def test_record_is_killed_and_the_job_goes_on(family, steady):
    with family.record([steady, "wait=10"]) as process:
        while process.stdout.readline() != "waiting\n":
            pass
        process.kill()
        assert process.communicate("\n")[0].endswith(run(steady).stdout[-200:])
    family.await_end()
    assert report("show", family.trace, status=0)["steps"] == 40


@pytest.mark.parametrize("is_replaced", [False, True])
def test_trace_is_removed(family, steady, is_replaced):
    def remove(_):
        eventually(lambda: list(family.trace.rglob("snapshot-000000009.h5")))
        run("rm", "-rf", family.trace)
        if is_replaced:
            record(family.trace, [steady, "steps=3"])

    assert len(disturbed(family, [steady, "wait=10", "status=7"], remove, *EVERY_STEP)) == 1
    assert family.trace.exists() == is_replaced
    if is_replaced:
        assert report("verify", family.trace, status=0)["intact"]
        assert report("show", family.trace, status=0)["snapshots"] == [0, 1, 2]


def test_trace_is_moved(family, steady, tmp_path):
    moved = tmp_path / "moved"
    assert disturbed(family, [steady, "wait=10"], lambda _: family.trace.rename(moved), *EVERY_STEP) == []
    shown = report("show", moved, status=0)
    assert (shown["status"], len(shown["snapshots"])) == ("finished", 40)


def on_small_disk(tmp_path, before=":"):
    """Gives the trace 4 MiB of its own, and copies it to `kept` afterwards."""
    need_namespaces()
    disk, kept = shlex.quote(str(tmp_path / "disk")), shlex.quote(str(tmp_path / "kept"))
    (tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=4m none {disk}; cd {disk}"
    return IN_NAMESPACES + shell(f'{mount}; {before}; "$@"; status=$?; cp -r run {kept} 2>&-; exit $status')


FILL = "cat /dev/zero > filler 2>&-"


def test_disk_is_filled_by_others(family, steady, tmp_path):
    def fill(process):
        disk = Path(f"/proc/{process.pid}/root{tmp_path}/disk")
        eventually(lambda: list(disk.rglob("snapshot-000000009.h5")))
        run(*shell(FILL), cwd=disk)

    family.trace = tmp_path / "disk" / "run"
    command = [steady, "wait=10"]
    assert len(disturbed(family, command, fill, *EVERY_STEP, within=on_small_disk(tmp_path))) == 1
    shown = assert_gap(tmp_path / "kept", "stopped at step 10")
    assert (shown["status"], shown["steps"]) == ("finished", 10)
    assert report("replay", tmp_path / "kept", "--step", 9, status=0)["fidelity"] == "exact"


def test_disk_is_not_filled_by_the_trace(family, steady, tmp_path):
    family.trace = tmp_path / "disk" / "run"
    logging = shell('"$@" > log && cat log', steady, "steps=2000")
    with family.record(logging, "--disk-budget", "1G", within=on_small_disk(tmp_path)) as process:
        output, errors = process.communicate()
    assert (process.returncode, output) == (0, run(steady, "steps=2000").stdout)
    assert len(warnings_in(errors)) == 1
    assert_gap(tmp_path / "kept", "nearly full")


def test_disk_is_full_from_the_start(family, steady, tmp_path):
    family.trace = tmp_path / "disk" / "run"
    command = [steady, "wait=10", "status=7"]
    (warning,) = disturbed(family, command, lambda _: None, within=on_small_disk(tmp_path, FILL))
    assert "No space left" in warning


def test_disk_turns_read_only(family, steady, tmp_path):
    shim = compiled("read_only.c", tmp_path, "-shared", "-fPIC")
    env = {"LD_PRELOAD": str(shim), "READ_ONLY": str(family.trace)}
    command = [steady, "wait=10", "status=7"]
    (warning,) = disturbed(family, command, lambda _: (tmp_path / "run.on").touch(), *EVERY_STEP, env=env)
    assert "Read-only" in warning
    assert assert_gap(family.trace, "no more writes")["steps"] == 10


def test_shared_memory_is_not_needed(family, steady):
    need_namespaces()
    within = IN_NAMESPACES + shell('mount -t tmpfs -o size=4k,ro none /dev/shm && exec "$@"')
    assert disturbed(family, [steady, "wait=10"], lambda _: None, *EVERY_STEP, within=within) == []
    assert len(report("show", family.trace, status=0)["snapshots"]) == 40


def test_system_v_memory_is_not_needed_for_records(family, steady):
    need_namespaces()
    within = [*IN_NAMESPACES, "--ipc", *shell('echo 0 >/proc/sys/kernel/shmmni && exec "$@"')]
    if run(*within, "true").returncode:
        pytest.skip("a namespace of its own cannot be given this limit")
    (warning,) = disturbed(family, [steady, "wait=10"], lambda _: None, *EVERY_STEP, within=within)
    assert "System V" in warning
    assert assert_gap(family.trace, "snapshots")["steps"] == 40


@pytest.mark.parametrize(
    "limit",
    [f"--fsize={size}" for size in (0, 3000, 20_000, 100_000, 1_000_000, 5_000_000)]
    + [f"--nofile={count}" for count in (4, 5, 6, 7, 8, 10, 12, 16, 63)],
)
def test_small_limits(family, steady, limit):
    command = [steady, "steps=200", "status=7", "files=1" if "nofile" in limit else "files=0"]
    plain = run("prlimit", limit, *command)
    with family.record(command, *EVERY_STEP, within=["prlimit", limit]) as process:
        output, errors = process.communicate()
    assert (process.returncode, output) == (7, plain.stdout)
    (warning,) = warnings_in(errors)
    if "is not recorded" not in warning:
        symptom = assert_gap(family.trace, "")["symptom"]
        assert symptom["step"] == 200 or "or at a later step" in symptom["message"]


def test_a_warning_that_cannot_be_printed_kills_nobody(family, steady):
    reader, writer = os.pipe()
    os.close(reader)
    within = [*DEFAULTS, "prlimit", "--fsize=100000"]
    with family.record([steady, "status=7"], within=within, stderr=writer) as process:
        os.close(writer)
        assert (process.stdout.read(), process.wait()) == (run(steady).stdout, 7)


def test_closed_streams_stay_closed(family, steady):
    with family.record([steady, "status=7"], *EVERY_STEP, within=shell('exec "$@" <&- >&- 2>&-')) as process:
        assert process.wait() == 7
    assert report("verify", family.trace, status=0)["intact"]
    assert len(report("show", family.trace, status=0)["snapshots"]) == 40


def test_signal_settings_and_descriptors_are_inherited(tmp_path):
    caller = [*DEFAULTS, "--ignore-signal=HUP,CHLD,XFSZ", "--block-signal=USR1,TERM"]
    for name, look in (
        ("masks", ["grep", "^Sig[BIC]", "/proc/self/status"]),
        ("files", ["ls", "/proc/self/fd"]),
    ):
        recorded = run(*caller, STEPTRACE, "record", "-o", tmp_path / name, "--", *look)
        assert (recorded.returncode, recorded.stdout) == (0, run(*caller, *look).stdout)


@pytest.mark.parametrize("to", ["record", "group", "every process", "every steptrace"])
def test_each_signal_arrives_once(family, to):
    names = ["SIGUSR1", "SIGTERM", "SIGINT", "SIGHUP", "SIGALRM", "SIGXCPU", "SIGTSTP", "SIGUSR2", "SIGWINCH"]
    with family.record(job("signalled.py", *names), within=DEFAULTS) as process:
        assert process.stdout.readline() == "ready\n"
        eventually(lambda: family.find("signal-witness"))
        for name in names:
            others = family.find(STEPTRACE) if to == "every steptrace" else family.members()
            others = [each for each in others if each != process.pid] * to.startswith("every")
            family.send([*others, -process.pid if to == "group" else process.pid], signal.Signals[name])
            assert process.stdout.readline() == f"got {name}\n"
            time.sleep(0.05)
        assert process.communicate()[0] == ""
    assert process.returncode == 3
    family.await_end()


class Terminal:
    def __init__(self, family, *command):
        self.ours, theirs = pty.openpty()
        self.unread = ""
        self.process = family.start(
            *DEFAULTS,
            *command,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)

    def type(self, keys, expected):
        """Returns what came before the expected answer."""
        os.write(self.ours, keys.encode())
        while expected not in self.unread:
            assert select.select([self.ours], [], [], 60)[0], self.unread
            self.unread += os.read(self.ours, 4096).decode()
        before, _, self.unread = self.unread.partition(expected)
        return before


@contextlib.contextmanager
def at_prompt(family, command, *flags):
    """An interactive shell, and the line that records `command`."""
    terminal = Terminal(family, "bash", "--norc", "--noediting", "+o", "history", "-i")
    yield terminal, shlex.join(map(str, [STEPTRACE, "record", "-o", family.trace, *flags, "--", *command]))
    os.close(terminal.ours)
    terminal.process.wait()


def test_keys_of_a_terminal(family):
    with at_prompt(family, job("signalled.py", "SIGINT", "SIGQUIT")) as (terminal, line):
        terminal.type(f"{line}\n", "ready")
        terminal.type("one\n", "read one")
        terminal.type("\x03", "got SIGINT")
        assert "got" not in terminal.type("\x1c", "got SIGQUIT")
        assert "got" not in terminal.type("\x1a", "Stopped")
        terminal.type("fg\n", "signalled.py")
        terminal.type("two\n", "read two")
        terminal.type("quit\n", "steptrace:")
        terminal.type("echo status $?\n", "status 3")


def test_ctrl_c_ends_a_scripts_loop(family):
    with at_prompt(family, job("signalled.py")) as (terminal, line):
        terminal.type(shlex.join(["bash", "-c", f"{line}; exit 0"]) + "\n", "ready")
        terminal.type("\x03", "steptrace:")
        terminal.type("echo status $?\n", "status 130")


def test_a_hangup_reaches_the_job_of_a_sessions_leader(family):
    terminal = Terminal(
        family, STEPTRACE, "record", "-o", family.trace, "--", *shell("echo ready; exec sleep 100")
    )
    terminal.type("", "ready")
    os.close(terminal.ours)
    assert terminal.process.wait(50) == 128 + signal.SIGHUP


def test_a_suspended_job_is_not_hung(family, steady):
    with at_prompt(family, [steady, "wait=10"], "--hang-timeout", 2, "--on-hang", "kill") as (terminal, line):
        terminal.type(f"{line}\n", "waiting")
        terminal.type("\x1a", "Stopped")
        time.sleep(3)
        terminal.type("fg\n\n", "recorded 40 steps")


def test_pytorch_job_sees_no_difference(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'theirs'")
    library = compiled("slow_disk.c", tmp_path, "-shared", "-fPIC")
    options = {"env": environment(PYTHONPATH=str(tmp_path), LD_PRELOAD=str(library)), "input": "typed\n"}
    plain = run(*job("crowded.py"), **options)
    recorded = run(
        STEPTRACE, "record", "-o", tmp_path / "run", *EVERY_STEP, "--", *job("crowded.py"), **options
    )
    assert plain.returncode == 5, plain.stderr
    assert (recorded.returncode, recorded.stdout.splitlines()) == (5, plain.stdout.splitlines())
    (warning,) = (line for line in warnings_in(recorded.stderr) if line.startswith("steptrace:"))
    assert "Unspeakable" in warning
    shown = assert_gap(tmp_path / "run", "Unspeakable")
    assert (shown["ranks"], shown["steps"], len(shown["snapshots"])) == (1, 8, 8)


def test_python_starts_in_a_removed_directory(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    command = shell('mkdir gone; cd gone; rmdir ../gone; exec "$@"', sys.executable, "-c", "")
    result = record(tmp_path / "run", command, cwd=tmp_path, env=environment(PYTHONPATH=str(tmp_path)))
    assert (result.stdout, "Error" in result.stderr) == ("theirs\n", False)
