"""Runs checks, each in its own process group with a time limit, and makes the table."""

import contextlib
import ctypes
import enum
import json
import os
import select
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PASSED, REHEARSED, FAILED, NOT_RUN = "passed", "rehearsed on CPU", "failed", "not run"
PR_SET_CHILD_SUBREAPER = 36
LONGEST_LOG = 256 << 10
LONGEST_REASON = 400


class Stage(enum.IntEnum):
    """Stages run one after another, and the checks within one side by side."""

    FIRST = 0  # all else rests on these
    SHARED = 1
    ALONE = 2  # timings, one at a time
    SPINNING = 3  # kernels that never end, last in case the GPU does not recover


@dataclass(frozen=True)
class Check:
    """`run` is called in an empty directory, and returns its figure or raises."""

    name: str
    run: Callable[[], str | None]
    target: str
    stage: Stage = Stage.SHARED
    timeout: float = 120
    on_cpu: bool = False


@dataclass(frozen=True)
class Row:
    check: Check
    result: str
    text: str = ""
    seconds: float = 0
    log: str = ""


class Failed(Exception):
    pass


class NotRun(Exception):
    """The machine lacks a tool."""


def require(claim: object, otherwise: str) -> None:
    if not claim:
        raise Failed(otherwise)


def _judge(check: Check) -> tuple[str, str]:
    try:
        return PASSED, check.run() or ""
    except NotRun as reason:
        return NOT_RUN, str(reason)
    except BaseException as error:
        traceback.print_exc()
        return FAILED, str(error) if isinstance(error, Failed) else repr(error)


def _descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            state, parent = path.read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(path.parent.name))
    found = [root]
    for process in found:
        found += children.get(process, [])
    return found[1:]


class Running:
    """A check's process. It adopts its orphans and stays until it is stopped, so that recorders and replays,
    which leave its process group, can still be found."""

    def __init__(self, check: Check, directory: Path, limit: float) -> None:
        self.check, self.directory, self.limit, self.began = check, directory, limit, time.monotonic()
        directory.mkdir()
        self.log = directory / "log"
        self.log.touch()
        self.channel, theirs = os.pipe()
        sys.stdout.flush()
        self.process = os.fork()
        if self.process == 0:
            try:
                self._work(theirs)
            finally:
                os._exit(1)
        os.close(theirs)

    def _work(self, channel: int) -> None:
        os.setsid()
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
        os.chdir(self.directory)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor in (1, 2):
            os.dup2(os.open("log", os.O_WRONLY | os.O_APPEND), descriptor)
        sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1)
        result, text = _judge(self.check)
        os.write(channel, json.dumps([result, " ".join(text.split())[:LONGEST_REASON]]).encode())
        time.sleep(self.limit)

    def fileno(self) -> int:
        return self.channel

    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def stop(self) -> None:
        """Gives the GPU a few seconds to let go of what was killed."""
        os.kill(self.process, signal.SIGSTOP)
        patience = time.monotonic() + 5
        while (left := _descendants(self.process)) and time.monotonic() < patience:
            for process in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
            time.sleep(0.05)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process, signal.SIGKILL)
        os.kill(self.process, signal.SIGKILL)
        os.waitpid(self.process, 0)
        os.close(self.channel)

    def finish(self, answered: bool) -> Row:
        result, text = FAILED, f"timed out after {self.limit:.3g} s"
        if answered:
            answer = os.read(self.channel, 1 << 16)
            result, text = json.loads(answer) if answer else (FAILED, "the check's process died")
        elif self.limit < self.check.timeout:
            result, text = NOT_RUN, f"the suite's time ran out after {self.limit:.0f} s of this check"
        seconds = self.elapsed()
        self.stop()
        log = self.log.read_bytes()[-LONGEST_LOG:].decode(errors="replace")
        shutil.rmtree(self.directory, ignore_errors=True)
        return Row(self.check, result, text, seconds, log)


def _may_join(check: Check, running: list[Running], workers: int) -> bool:
    if not running:
        return True
    return len(running) < workers and check.stage == running[0].check.stage != Stage.ALONE


def run_all(
    checks: list[Check], scratch: Path, workers: int, budget: float, report: Callable[[Row], None]
) -> None:
    """Reports one row for each check, within `budget` seconds."""
    waiting = sorted(checks, key=lambda check: check.stage)
    running: list[Running] = []
    deadline = time.monotonic() + budget
    try:
        while waiting or running:
            while waiting and _may_join(waiting[0], running, workers):
                check, left = waiting.pop(0), deadline - time.monotonic()
                if left > 0:
                    running.append(Running(check, scratch / check.name, min(check.timeout, left)))
                else:
                    report(Row(check, NOT_RUN, "the suite's time ran out"))
            answered = select.select(running, [], [], 0.1)[0]
            for each in [each for each in running if each in answered or each.elapsed() > each.limit]:
                running.remove(each)
                report(each.finish(each in answered))
    finally:
        for each in running:
            each.stop()


def table(rows: list[Row]) -> str:
    cells = [("check", "result", "seconds", "target", "figure or reason")]
    cells += [(row.check.name, row.result, f"{row.seconds:.0f}", row.check.target, row.text) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
    results = [row.result for row in rows]
    totals = ", ".join(f"{results.count(result)} {result}" for result in sorted(set(results)))
    return "\n".join([*lines, totals, ""])
