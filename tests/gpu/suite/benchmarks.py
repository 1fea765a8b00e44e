"""Costs, each as a ratio to a baseline that is measured in the same check."""

import importlib
import re
import statistics
import sys
from functools import partial

from . import tools
from .harness import Check, Stage, require
from .tools import RING, figures, job, run

WARM_UP = 4
BENCH = tools.ROOT / "bench"
sys.path.append(str(BENCH))
turns = importlib.import_module("turns")


def digest() -> str:
    """Bandwidth is the better of a copy and a plain read, and the digest's speed the worse of two formats."""
    speeds = {name: values[0] for name, values in figures(run(tools.native("suite_bandwidth"))).items()}
    peer = figures(run(job("hash_tensor.py")))
    measured, ours = max(speeds["copy"], speeds["read"]), min(speeds["float32"], speeds["bfloat16"])
    pairs = (f"{each} {speeds[each] / 1e9:.0f} beside {peer[each][0] / 1e9:.0f}" for each in peer)
    figure = (
        f"{ours / measured:.1%} of {measured / 1e9:.0f} GB/s (nominal {speeds['nominal'] / 1e9:.0f}); "
        f"{', '.join(pairs)} for torch.hash_tensor"
    )
    require(ours >= 0.85 * measured, figure)
    return figure


def step_time(limit: float, steps: int, flags: list[str]) -> str:
    """The total is judged, since a median would leave out snapshots."""
    steps = 2 if tools.setup.rehearsal else steps
    command = job("gpt.py", "--steps", WARM_UP + steps, "--full-size")
    plain = turns.Player("plain", command, steps)
    ours = turns.Player("recorded", tools.recorded(command, *flags), steps)
    turns.take_turns([plain, ours], WARM_UP)
    require(not plain.failed and not ours.failed, f"a job failed: {tools.last_message()}")
    shown = tools.require_whole(WARM_UP + steps)
    if "--events" in flags:
        tools.require_hashed(WARM_UP + steps - 1, least=50)
    elif RING in flags:
        require(figures(ours.output)["probed"] == [True], "the probe was not loaded")
    ratio = turns.Ratio.of(ours, plain)
    snapshots = sum(step > WARM_UP for step in shown["snapshots"])
    figure = f"{ratio} of {statistics.mean(plain.times) * 1e3:.0f} ms, with {snapshots} snapshots"
    require(tools.setup.rehearsal or ratio.total <= limit, figure)
    return figure


def part(name: str, *options: object) -> str:
    """Of the benchmark command. The row has the medians, and the log has all that it printed."""
    command = [sys.executable, BENCH / "run.py", name, "--steptrace", *tools.steptrace(), *options]
    output = run([*command, "--tiny", "--turns", 2] if tools.setup.rehearsal else command)
    figure = "; ".join(map(" ".join, re.findall(r"^  (\S.*?)  +(.*?)(?: \(.*)?$", output, re.MULTILINE)))
    require(" failed" not in figure and (tools.setup.rehearsal or "target missed" not in output), figure)
    return figure


def step_check(name: str, limit: float, steps: int, *flags: str) -> Check:
    check = partial(step_time, limit, steps, list(flags))
    return Check(name, check, f"<= {limit}x of GPT-2's step", Stage.ALONE, 90, on_cpu=True)


SNAPSHOTS = partial(part, "snapshots", "--turns", 2)
CHECKS = [
    Check("bench-digest", digest, ">= 85% of bandwidth", Stage.ALONE, 60),
    Check("bench-peers", partial(part, "gpt2"), "none", Stage.ALONE, 120, on_cpu=True),
    Check("bench-snapshots", SNAPSHOTS, ">= 1.5x async_save's rate", Stage.ALONE, 120, on_cpu=True),
    step_check("bench-record", 1.01, 40),
    step_check("bench-ring", 1.05, 20, RING),  # also the second half of check 5
    step_check("bench-on-stream", 1.5, 6, RING, "--events", "all"),
]
