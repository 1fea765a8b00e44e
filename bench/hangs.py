"""Prints how the time to explain a hang grows from 100 simulated ranks to 1,024."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPTRACE = str(Path(sys.prefix) / "bin" / "steptrace")
SIZES, CULPRIT, ROUNDS = (100, 1024), 61, 9


def generate(trace: str, ranks: int, fault: str) -> None:
    job = [
        sys.executable,
        str(Path(__file__).with_name("simulated_ranks.py")),
        str(ranks),
        fault,
        str(CULPRIT),
    ]
    subprocess.run([STEPTRACE, "record", "-o", trace, "--", *job], capture_output=True)


def explain(trace: str) -> float:
    began = time.perf_counter()
    shown = subprocess.run([STEPTRACE, "show", "--json", trace], capture_output=True, check=True).stdout
    seconds = time.perf_counter() - began
    if json.loads(shown)["symptom"]["rank"] != CULPRIT:
        raise SystemExit(f"{trace} was explained wrongly: {shown.decode()}")
    return seconds


def main() -> None:
    for fault in ("skip", "cycle", "stuck"):
        with tempfile.TemporaryDirectory() as scratch:
            for ranks in SIZES:
                generate(f"{scratch}/{ranks}", ranks, fault)
            rounds = [[explain(f"{scratch}/{ranks}") for ranks in SIZES] for _ in range(ROUNDS)]
        low, median, high = statistics.quantiles(large / small for small, large in rounds)
        seconds = statistics.median(large for _, large in rounds)
        print(f"{fault}: {median:.1f}x (quartiles {low:.1f} to {high:.1f}); {seconds:.2f} s at most")


main()
