"""For tests that disturb or kill a recording. They signal only processes that carry their own tag."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from repository import LIBRARY
from support import JOBS, STEPTRACE, environment, run

IN_NAMESPACES = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]


def compiled(source, folder, *flags):
    program = folder / Path(source).stem
    linking = [f"-I{sys.prefix}/include", f"-L{LIBRARY}", f"-Wl,-rpath,{LIBRARY}"]
    result = run("cc", "-O2", "-D_GNU_SOURCE", "-o", program, JOBS / source, *linking, *flags)
    assert result.returncode == 0, result.stderr
    return program


def need_namespaces():
    if run(*IN_NAMESPACES, "true").returncode:
        pytest.skip("this user may not make namespaces")


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return result


def read_proc(process, name):
    try:
        return Path(f"/proc/{process}/{name}").read_bytes()
    except OSError:
        return b""


def state_of(process):
    return read_proc(process, "stat").rpartition(b")")[2][1:2].decode()


class Family:
    """All that descends from what a test starts."""

    def __init__(self, folder):
        self.trace = folder / "run"
        self.tag = {"TEST_FAMILY": str(folder)}

    def start(self, *command, env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        env = environment(**self.tag, **(env or {}))
        return subprocess.Popen(list(map(str, command)), env=env, text=True, start_new_session=True, **pipes)

    def record(self, command, *flags, within=(), **options):
        return self.start(*within, STEPTRACE, "record", "-o", self.trace, *flags, "--", *command, **options)

    def members(self):
        pair = os.fsencode("TEST_FAMILY=" + self.tag["TEST_FAMILY"])
        ids = (int(name) for name in os.listdir("/proc") if name.isdigit())
        return [each for each in ids if pair in read_proc(each, "environ").split(b"\0")]

    def find(self, program):
        name = os.fsencode(program)
        return [each for each in self.members() if read_proc(each, "cmdline").partition(b"\0")[0] == name]

    def recorders(self):
        """With the child that it has while it takes stacks."""
        found = []
        for each in self.find(STEPTRACE):
            with contextlib.suppress(OSError):
                found += [each] * (Path(f"/proc/{each}/cwd").resolve() == self.trace.resolve())
        return found

    def send(self, processes, number):
        for each in processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(each, number)

    def await_end(self):
        eventually(lambda: not self.members())

    def end(self):
        self.send(self.members(), signal.SIGKILL)
