"""Prints the smallest relative error of one operator that `bisect GOOD BAD` names between noisy runs.

The error doubles with every step, so the step that is named gives its size. Arguments choose among the cases.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

STEPTRACE = str(Path(sys.prefix) / "bin" / "steptrace")
JOB = [sys.executable, str(Path(__file__).parent.parent / "tests" / "jobs" / "noisy.py"), "--steps", "8"]
FIRST = 2e-6
THREADS, PLAIN = {"OMP_NUM_THREADS": "2"}, {"ATEN_CPU_CAPABILITY": "default"}
CASES = {
    "product": ("transformer", THREADS, "mode", "aten.addmm"),
    "convolution": ("convolution", PLAIN, "mode", "aten.convolution"),
    "activation": ("transformer", PLAIN, "override", "aten.gelu"),
}


def record(trace: str, variables: dict[str, str], *arguments: str) -> str:
    env = os.environ | {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"} | variables
    if not os.path.exists(trace):
        command = [STEPTRACE, "record", "-o", trace, "--", *JOB, *arguments]
        subprocess.run(command, env=env, capture_output=True, check=True)
    return trace


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or CASES:
            model, variables, plant, op = CASES[name]
            good = record(f"{scratch}/good-{model}", {}, model)
            error = ["--plant", plant, "--op", op, "--size", str(FIRST), "--doubling"]
            bad = record(f"{scratch}/{name}", variables, model, *error)
            output = subprocess.run([STEPTRACE, "bisect", "--json", good, bad], capture_output=True).stdout
            verdict = json.loads(output)
            if verdict["verdict"] != "found" or verdict["findings"][0]["op"] != op:
                raise SystemExit(f"{op} was not named: {output.decode()}")
            size = FIRST * 2 ** verdict["findings"][0]["step"]
            print(
                f"{op} in the {model}, with {variables}: {size:.2g} is named, and {size / 2:.2g} is not",
                flush=True,
            )


main()
