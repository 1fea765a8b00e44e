"""Whether a replay's cost grows with the step's number."""

import json
import statistics
import subprocess
import time
from pathlib import Path

from launch import Options, say

EARLY, LATE, ROUNDS = 14, 3000, 5


def measure(options: Options, scratch: Path) -> None:
    late, trace = 2 * EARLY if options.tiny else LATE, scratch / "run"
    record = [options.steptrace, "record", "-o", trace, "--snapshot-every", 1, "--"]
    subprocess.run([str(word) for word in (*record, *options.job("small", late + 1, 1))], check=True)
    times: dict[int, list[float]] = {EARLY: [], late: []}
    for step in [*times] * (options.turns or ROUNDS):
        began = time.perf_counter()
        output = subprocess.check_output([options.steptrace, "replay", trace, "--step", str(step), "--json"])
        times[step].append(time.perf_counter() - began)
    first, second = (statistics.median(each) for each in times.values())
    result = json.loads(output)
    say(f"replay of step {EARLY}", f"{first:.2f} s")
    say(
        f"replay of step {late}",
        f"{second / first:.3f}x: {result['fidelity']}, in {result['steps_run']} steps",
    )
