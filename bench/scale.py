"""`scale.py [reading|bisect]` measures how `show`, `diff` and `bisect` grow with the length of a run."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gauges import STEPTRACE, job, recording, report, say_ratio, words
from soak import is_right

SHORT, LONG, EARLY, LATE, REPEATS = 100_000, 1_000_000, 200, 20_000, 3


def cost_of(*arguments: object) -> tuple[float, int]:
    """Seconds, and the peak of resident memory in KiB."""
    began = time.perf_counter()
    process = subprocess.Popen(words(STEPTRACE, *arguments), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - began, usage.ru_maxrss


def measure_reading(scratch: Path) -> None:
    traces = [scratch / str(steps) for steps in (SHORT, LONG)]
    for trace in traces:
        subprocess.run(recording(trace, job("simulated_run.py", trace.name, 0)), check=True)
    files = [path.stat().st_size for path in traces[1].rglob("*") if path.is_file()]
    print(f"  {LONG:,} steps: {len(files)} files, {sum(files) / LONG:.0f} bytes a step")
    for command, copies in (("show", 1), ("diff", 2)):
        pairs = [[cost_of(command, *[trace] * copies) for trace in traces] for _ in range(REPEATS)]
        seconds, memory = pairs[-1][1]
        say_ratio(f"{command}'s time ({seconds:.2f} s)", [long[0] / short[0] for short, long in pairs], 12)
        say_ratio(
            f"{command}'s memory ({memory >> 10} MiB)", [long[1] / short[1] for short, long in pairs], 2
        )


def measure_bisect(scratch: Path) -> None:
    traces = [scratch / str(step) for step in (EARLY, LATE)]
    for trace in traces:
        subprocess.run(recording(trace, job("long_job.py", trace.name)), stderr=subprocess.DEVNULL)
    pairs = []
    for _ in range(REPEATS):
        seconds = []
        for trace in traces:
            began = time.perf_counter()
            verdict = report("bisect", trace)
            seconds.append(time.perf_counter() - began)
            if not is_right(verdict, int(trace.name)):
                raise SystemExit(f"the verdict is wrong: {verdict}")
        pairs.append(seconds)
    rolled = report("show", traces[1])["replayable"][-1]["last_rolled"]
    name = f"bisect at step {LATE:,} ({pairs[-1][1]:.1f} s, with {rolled} steps rolled forward) over {EARLY}"
    say_ratio(name, [late / early for early, late in pairs], 2)


def measure(*parts: str) -> None:
    for part in parts or ("reading", "bisect"):
        with tempfile.TemporaryDirectory() as scratch:
            {"reading": measure_reading, "bisect": measure_bisect}[part](Path(scratch))


if __name__ == "__main__":
    measure(*sys.argv[1:])
