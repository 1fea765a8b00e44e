"""What the benchmarks of the budgets share: running the command, and watching all the processes of a run."""

import contextlib
import json
import mmap
import os
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

BENCH = Path(__file__).resolve().parent
STEPTRACE = Path(sys.prefix, "bin/steptrace")
MIB = 1 << 20


def words(*command: object) -> list[str]:
    return [str(word) for word in command]


def job(script: str, *arguments: object) -> list[str]:
    return words(sys.executable, BENCH / script, *arguments)


def recording(trace: Path, command: Sequence[str], *flags: object) -> list[str]:
    return words(STEPTRACE, "record", "-o", trace, *flags, "--", *command)


def report(*arguments: object) -> Any:
    return json.loads(subprocess.run(words(STEPTRACE, *arguments, "--json"), stdout=subprocess.PIPE).stdout)


def say_ratio(name: str, ratios: Sequence[float], most: float) -> None:
    median = statistics.median(ratios)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)}"
    verdict = "met" if median <= most else "missed"
    print(f"  {name}: median {median:.2f}x ({spread}); target {most}x {verdict}", flush=True)


def size_on_disk(trace: Path) -> int:
    """In whole blocks, as du counts. Files come and go meanwhile, so only those that stay count."""
    for _ in range(100):
        with contextlib.suppress(FileNotFoundError):
            paths = [
                Path(folder, name) for folder, folders, files in os.walk(trace) for name in folders + files
            ]
            sizes = [path.stat().st_blocks * 512 for path in paths]
            return sum(size for size, path in zip(sizes, paths, strict=True) if path.exists())
    raise RuntimeError(f"{trace} changes too fast to be measured")


class Usage(NamedTuple):
    """Memory is what cannot be reclaimed: anonymous and shared pages."""

    memory: int = 0
    files: int = 0


def _usage(process: Path) -> Usage:
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    pages = sum(int(status.get(name, "0").split()[0]) for name in ("RssAnon", "RssShmem"))
    return Usage(pages * 1024, len(os.listdir(process / "fd")))


class Watched:
    """A command whose processes are found by their environment, since the recorder leaves the family."""

    def __init__(self, command: Sequence[str]) -> None:
        self._mark = uuid.uuid4().hex
        variables = os.environ | {"BENCH_MARK": self._mark, "OMP_NUM_THREADS": "1"}
        self.process = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)

    def _sample(self) -> dict[str, Usage]:
        found = {"job": Usage(), "steptrace": Usage()}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self._mark.encode() in (process / "environ").read_bytes():
                    name = "steptrace" if (process / "exe").readlink() == STEPTRACE.resolve() else "job"
                    own = _usage(process)
                    found[name] = Usage(found[name].memory + own.memory, found[name].files + own.files)
        return found

    def samples(self, seconds: float) -> Iterator[dict[str, Usage]]:
        """Of the job, and of steptrace's own processes, until the command ends."""
        try:
            while self.process.poll() is None:
                yield self._sample()
                time.sleep(seconds)
        finally:
            self.process.terminate()


def warm_free_pages(size: int) -> None:
    """A virtual machine may hand free pages to its host, and their next user then runs five times slower."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(-(-size // mmap.PAGESIZE))
