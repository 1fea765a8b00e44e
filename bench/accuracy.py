"""Which tools name the step and line of each failing example. docs/performance.md states the rule."""

import json
import math
import multiprocessing
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import guard
from launch import BENCH, TWO_RANKS, Options, rendezvous, say

EXAMPLES = BENCH.parent / "examples"
VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "DS_ACCELERATOR": "cpu",
    "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}",
}
# The peers' runs are forked from a process that has imported these, which is most of a run's cost.
LIBRARIES = ["deepspeed", *(f"transformers.models.{name}.modeling_{name}" for name in ("opt", "bloom"))]
THOROUGH = {"OPGUARD_MULTI_OPS_PER_LINE": "1", "OPGUARD_ENABLE_CHECKSUM_NONCONTIG": "1"}
PROCESSES = multiprocessing.get_context("forkserver")


class Answer(NamedTuple):
    step: int
    file: str
    line: int

    def __str__(self) -> str:
        return f"step {self.step}, {self.file}:{self.line}"


@dataclass(frozen=True)
class Example:
    script: Path
    ranks: int
    rank: int  # the one at fault
    step: int
    code: str

    def truth(self) -> Answer:
        lines = self.script.read_text().splitlines()
        (number,) = (number for number, line in enumerate(lines, 1) if self.code in line)
        return Answer(self.step, self.script.name, number)


FAILURES = [
    Example(EXAMPLES / "overflow.py", 1, 0, 14, "miss * miss"),
    Example(EXAMPLES / "reports/hang.py", 2, 1, 9, "actor.module.generate("),
    Example(EXAMPLES / "reports/bad_index.py", 2, 0, 0, "self.words(tokens)"),
    Example(EXAMPLES / "reports/misaligned.py", 2, 1, 0, "kernels.relu_in_place("),
    Example(EXAMPLES / "reports/inflight.py", 2, 1, 14, "error * error"),
    Example(EXAMPLES / "reports/illegal_access.py", 2, 1, 7, "kernels.cache_append("),
]


def run_rank(*arguments: Any) -> None:
    import watched

    watched.run(*arguments)


def is_non_finite(hashes: object) -> bool:
    if isinstance(hashes, list):
        return any(map(is_non_finite, hashes))
    return isinstance(hashes, float) and not math.isfinite(hashes)


def read_hashes(log: Path) -> list[tuple[str, Answer, object]]:
    """Each operator's name, place and hashes, in the order in which they began."""
    operators: list[tuple[str, Answer, object]] = []
    for line in map(json.loads, log.with_suffix(".json").read_text().splitlines()):
        if isinstance(line, list):
            operators.append((line[0], Answer(*line[1:]), None))
        else:
            operators[-1] = (*operators[-1][:2], line["hash"])
    return [each for each in operators if "empty" not in each[0]]  # whose hashes are of leftovers


@dataclass
class Trial:
    """Each tool is a method, which yields its answers about the rank at fault."""

    example: Example
    options: Options
    scratch: Path

    def run(self, tool: str, fixed: bool = False, checkout: guard.Checkout | None = None) -> Path:
        example, name = self.example, f"{tool}-fixed" if fixed and tool != "discovery" else tool
        script = checkout.source / example.script.name if checkout else example.script
        shared = rendezvous(example.ranks) | (checkout.variables(name) if checkout else {})
        processes = []
        for rank in range(example.ranks):
            variables = shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            arguments = (tool, script, ["--fixed"] * fixed, variables, self.scratch / f"{name}-{rank}.log")
            processes.append(PROCESSES.Process(target=run_rank, args=arguments, daemon=True))
            processes[-1].start()
        for process in processes:
            process.join()
        log = self.scratch / f"{name}-{example.rank}.log"
        if fixed and any(process.exitcode for process in processes):
            raise ChildProcessError(f"it breaks the fixed run: {log.read_text().splitlines()[-1][:200]}")
        return log

    def innermost(self, log: str, trace: str) -> Iterator[Answer]:
        """faulthandler lists the innermost frame first and has no comma; an exception lists it last."""
        folder = re.escape(str(self.example.script.parent))
        frames = re.findall(rf'File "{folder}/([^"/]+)", line (\d+)(,?) in', trace)
        if frames:
            file, line, _ = frames[-1 if frames[0][2] else 0]
            yield Answer(int([0, *re.findall(r"^= step (\d+)$", log, re.MULTILINE)][-1]), file, int(line))

    def traceback(self) -> Iterator[Answer]:
        log = self.run("traceback").read_text()
        yield from self.innermost(log, log)

    def detect_anomaly(self) -> Iterator[Answer]:
        log = self.run("detect_anomaly").read_text()
        if forward := re.search("Traceback of forward call(.*?)Triggered internally", log, re.DOTALL):
            yield from self.innermost(log, forward[1])

    def debug_mode(self) -> Iterator[Answer]:
        """Its own comparison refuses logs of unequal length, so this finds their first difference."""
        good, bad = (read_hashes(self.run("DebugMode", fixed)) for fixed in (True, False))
        for theirs, own in zip_longest(good, bad):
            if not theirs or not own or repr(theirs[::2]) != repr(own[::2]):
                yield (own or bad[-1])[1]
                break
        yield from [place for _, place, hashes in bad if is_non_finite(hashes)][:1]

    def opguard(self) -> Iterator[Answer]:
        if not guard.is_installed():
            raise ChildProcessError("it is not installed")
        script, rank = self.example.script, self.example.rank
        sources = filter(Path.is_file, script.parent.iterdir())
        checkout = guard.Checkout(self.scratch / "opguard", sources, **THOROUGH)
        self.run("discovery", True, checkout)
        checkout.instrument()
        for fixed in (True, False):
            self.run("OpGuard", fixed, checkout)
        if call := checkout.first_difference("OpGuard-fixed", "OpGuard", rank):
            yield Answer(call["meta"].get("step", 0), Path(call["fname"]).name, call["line_num"])

    def steptrace(self) -> Iterator[Answer]:
        example, trace = self.example, self.scratch / "run"
        job: list[str | Path] = [*TWO_RANKS * (example.ranks > 1), sys.executable, example.script]
        variables = {**os.environ, **rendezvous(example.ranks)} if example.ranks > 1 else None
        watchdog = ["--hang-timeout", "20", "--on-hang", "kill"]
        command = self.options.steptrace
        subprocess.run(
            [command, "record", "-o", trace, *watchdog, "--", *job], env=variables, capture_output=True
        )
        verdict = json.loads(subprocess.run([command, "bisect", "--json", trace], capture_output=True).stdout)
        for first in verdict["findings"][:1]:
            if verdict["verdict"] == "found" and first["rank"] == example.rank and first["source"]:
                yield Answer(first["step"], Path(first["source"]["file"]).name, first["source"]["line"])


TOOLS: dict[str, Callable[[Trial], Iterator[Answer]]] = {
    "steptrace": Trial.steptrace,
    "traceback": Trial.traceback,
    "detect_anomaly": Trial.detect_anomaly,
    "DebugMode": Trial.debug_mode,
    "OpGuard": Trial.opguard,
}


def judge(answers: Iterator[Answer], truth: Answer) -> str:
    try:
        given = list(answers)
    except ChildProcessError as reason:
        return f"not run: {reason}"
    if not given:
        return "no answer"
    return f"{'right' if truth in given else 'wrong'}: {'; or '.join(map(str, given))}"


@mock.patch.dict(os.environ, VARIABLES)
def measure(options: Options, scratch: Path) -> None:
    PROCESSES.set_forkserver_preload(["torch", *LIBRARIES * (not options.tiny)])
    for example in FAILURES[:1] if options.tiny else FAILURES:
        if options.examples and example.script.stem not in options.examples:
            continue
        trial = Trial(example, options, scratch / example.script.stem)
        trial.scratch.mkdir()
        print(f" the truth is {example.truth()}, on rank {example.rank}", flush=True)
        for name in filter(options.wants, TOOLS):
            say(name, judge(TOOLS[name](trial), example.truth()))
