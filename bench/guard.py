"""Drives OpGuard, which rewrites source files, in a scratch copy of them."""

import gzip
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def is_installed() -> bool:
    return importlib.util.find_spec("opguard") is not None


class Checkout:
    """Use: run the job from `source` under discovery, `instrument`, and run it again."""

    def __init__(self, home: Path, originals: Iterable[Path], **settings: str) -> None:
        self.home, self.settings = home.resolve(), settings
        self.source = self.home / "source"
        self.source.mkdir(parents=True)
        for path in originals:
            if path.is_dir():
                shutil.copytree(path, self.source / path.name)
            else:
                shutil.copy(path, self.source)

    def variables(self, run: str) -> dict[str, str]:
        """Each run needs a name of its own: where the instrumenter finds another's call stacks, it
        also rewrites the files in those, installed packages included."""
        return {
            "OPGUARD_TRACE_OUTPUT_BASE": str(self.home / run),
            "OPGUARD_CALLSITE_INCLUDE_CPU": "1",
            "TMPDIR": str(self.home),
            **self.settings,
        }

    def call(self, module: str, *arguments: object, request: object = None) -> None:
        result = subprocess.run(
            [sys.executable, "-m", f"opguard.{module}", *map(str, arguments)],
            input=json.dumps(request),
            cwd=self.source,
            env=os.environ | self.variables(module),
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise SystemExit(f"{result.stderr[-2000:]}opguard.{module} failed")

    def output(self, run: str) -> dict[str, str]:
        return {"output": str(self.home / run)}

    def ask(self, action: str, **request: object) -> None:
        self.call("tools", action, request={"protocol_version": 1, **self.output(action), **request})

    def instrument(self) -> None:
        """Its plan leaves out all files outside the copy."""
        self.ask("prepare", workload={"cwd": str(self.source)}, discovery=self.output("discovery"))
        self.call("instrument_all_files", self.home / "prepare/capture.yaml")

    def traces(self, run: str, rank: int) -> Path:
        return self.home / run / f"exec_trace/gpu_{rank:03}"

    def records(self, run: str, rank: int) -> list[dict[str, Any]]:
        files = self.traces(run, rank).rglob("*.jsonl")
        lines = (line for path in files for line in path.read_text().splitlines(keepends=True))
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def first_difference(self, good: str, bad: str, rank: int) -> dict[str, Any] | None:
        """The record of the call that its comparison marks."""
        if not all(self.traces(run, rank).is_dir() for run in (good, bad)):
            return None
        self.ask("compare", ranks=[rank], baseline=self.output(good), candidate=self.output(bad))
        page = self.home / f"compare/perfetto_gpu_{rank:03}.json.gz"
        for event in json.loads(gzip.decompress(page.read_bytes()))["traceEvents"]:
            marked = event.get("args", {})
            if marked.get("first_diff") and "counter" in marked:
                records = self.records(good if marked["run"] == "run1" else bad, rank)
                return next(each for each in records if each["counter"] == marked["counter"])
        return None
