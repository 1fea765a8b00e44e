"""`soak.py [STEPS]` records a long job under a small disk budget, up to a planted failure."""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from gauges import BENCH, MIB, Watched, job, recording, report, size_on_disk

BUDGET = 64 * MIB


def is_right(verdict: Any, step: int) -> bool:
    lines = (BENCH / "long_job.py").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if text.endswith("# planted"))
    found = [(each["kind"], each["step"], each["op"], each["source"]["line"]) for each in verdict["findings"]]
    return bool(verdict["verdict"] == "found" and found[0] == ("non_finite", step, "aten.mul", line))


def say_course(name: str, series: list[int], unit: int) -> None:
    """The first tenth holds the start-up, and the last few samples the end."""
    tenth = max(1, len(series) // 10)
    early, late = (statistics.median(part) / unit for part in (series[tenth : 2 * tenth], series[-tenth:]))
    course = f"{early:.1f} in the second tenth, {late:.1f} in the last ({late / early:.3f}x)"
    print(f"  {name}: {course}, at most {max(series) / unit:.1f}")


def measure(steps: int = 200_000) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch, "run")
        run = Watched(recording(trace, job("long_job.py", steps), "--disk-budget", BUDGET))
        samples = [(sample, size_on_disk(trace)) for sample in run.samples(1)]
        for name in ("job", "steptrace"):
            say_course(f"{name}'s memory in MiB", [sample[name].memory for sample, _ in samples], MIB)
            say_course(f"{name}'s open files", [sample[name].files for sample, _ in samples], 1)
        most = max(size for _, size in samples)
        files = sum(path.is_file() for path in trace.rglob("*"))
        print(f"  disk: at most {most / BUDGET:.3f} of the budget in {len(samples)} samples; {files} files")
        shown, verdict = report("show", trace), report("bisect", trace)
        print(f"  {shown['steps']} steps, overhead {shown['overhead']}, replayable {shown['replayable']}")
        print(f"  the verdict is {'right' if is_right(verdict, steps) else verdict}")
        if most > BUDGET or not is_right(verdict, steps):
            raise SystemExit("the soak failed")


if __name__ == "__main__":
    measure(*map(int, sys.argv[1:]))
