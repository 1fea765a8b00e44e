"""`memory.py [MIB]` measures the host memory that recording and replay add to a job with 4 GiB of state."""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gauges import MIB, STEPTRACE, Watched, job, recording, report, words

STEPS, SMALL_BUDGET, BESIDE_SNAPSHOTS = 3, 256 * MIB, 128 * MIB


def peak_of(command: Sequence[str]) -> tuple[int, str]:
    """Of all its processes together, and its output."""
    run = Watched(command)
    peak = max(sum(usage.memory for usage in sample.values()) for sample in run.samples(0.05))
    return peak, run.process.communicate()[0]


def say(name: str, added: int, most: int) -> None:
    verdict = "met" if added <= most else "missed"
    print(f"  {name}: adds {added / MIB:.0f} MiB, {added / most:.3f} of {most // MIB}: {verdict}", flush=True)


def measure(state: int = 4096) -> None:
    command = job("long_job.py", STEPS, state)
    plain, _ = peak_of(command)
    print(f"  the plain job: {plain / MIB:.0f} MiB")
    for name, flags, most in (
        ("defaults", (), 2 * state * MIB + BESIDE_SNAPSHOTS),
        ("a small budget", ("--memory-budget", SMALL_BUDGET), SMALL_BUDGET),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            trace = Path(scratch, "run")
            peak, _ = peak_of(recording(trace, command, "--snapshot-every", 2, *flags))
            say(f"recording with {name}", peak - plain, most)
            shown = report("show", trace)
            print(f"    snapshots {shown['snapshots']}, {shown['memory']}")
            peak, output = peak_of(words(STEPTRACE, "replay", trace, "--step", 2, "--json"))
            say(f"its replay, which was {json.loads(output)['fidelity']}", peak - plain, most)


if __name__ == "__main__":
    measure(*map(int, sys.argv[1:]))
