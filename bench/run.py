"""Prints what recording and hashed replay cost, as ratios to the plain job in the same run.

The variants run side by side and take turns step by step, so that the machine's drift hits all alike.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPTRACE = str(Path(sys.prefix) / "bin" / "steptrace")
JOB = [sys.executable, str(Path(__file__).with_name("job.py"))]
WARM_UP = 2
Times = dict[str, list[float]]


def take_turns(commands: dict[str, list[str]], steps: int) -> tuple[Times, dict[str, str]]:
    """Each variant's standard output, and its times from one turn to the next."""
    times: Times = {name: [] for name in commands}
    with contextlib.ExitStack() as stack:
        processes, channels = {}, {}
        for name, command in commands.items():
            ours, theirs = socket.socketpair()
            with ours, theirs:
                environment = os.environ | {"BENCH_CHANNEL": str(theirs.fileno())}
                processes[name] = subprocess.Popen(
                    command, env=environment, pass_fds=[theirs.fileno()], stdout=subprocess.PIPE, text=True
                )
                stack.callback(processes[name].terminate)
                channels[name] = stack.enter_context(ours.makefile("rwb", buffering=0))
            channels[name].readline()
        for step in range(steps):
            for name in sorted(channels, reverse=step % 2 == 1):
                began = time.perf_counter()
                channels[name].write(b"\n")
                if channels[name].readline():
                    times[name].append(time.perf_counter() - began)
                else:  # it has run its steps; a replay ends within its last
                    channels.pop(name).close()
        for channel in channels.values():
            channel.close()
        outputs = {name: process.communicate()[0] for name, process in processes.items()}
    if any(process.returncode for process in processes.values()):
        raise SystemExit(f"a variant failed: {outputs}")
    return times, outputs


def print_ratios(times: Times) -> None:
    plain = times["plain"]
    print(f"  plain step: {statistics.median(plain[WARM_UP:]):.4f} s")
    for name in (name for name in times if name != "plain"):
        own = times[name]
        ratios = [mine / theirs for mine, theirs in zip(own, plain, strict=False)][WARM_UP:]
        low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
        total = sum(own[WARM_UP:]) / sum(plain[WARM_UP : len(own)])
        spread = f"median {median:.3f}x (quartiles {low:.3f}-{high:.3f})"
        print(f"  {name:24} {spread}, total of {len(ratios)} steps {total:.3f}x")


def measure_steps(model: str, steps: int, replayed: int, trace: str) -> None:
    print(f"{model}:", flush=True)
    job = [*JOB, model, str(steps)]
    print_ratios(
        take_turns({"plain": job, "record": [STEPTRACE, "record", "-o", trace, "--", *job]}, steps)[0]
    )
    shown = json.loads(subprocess.check_output([STEPTRACE, "show", trace, "--json"]))
    print(f"  snapshots: {len(shown['snapshots'])}, the last of step {shown['snapshots'][-1]}")
    job = [*JOB, model, str(replayed)]
    replay = [STEPTRACE, "replay", trace, "--from", "0", "--step", str(replayed - 1), "--json"]
    peer = [*JOB, model, str(max(WARM_UP + 2, replayed // 4)), "--debug-mode"]  # it is slow
    variants = {"plain": job, "hashed replay": replay, "DebugMode with hashes": peer}
    times, outputs = take_turns(variants, replayed)
    print_ratios(times)
    print(f"  the replay was {json.loads(outputs['hashed replay'])['fidelity']}", flush=True)


def measure_jump(trace: str, repeats: int) -> None:
    subprocess.run(
        [STEPTRACE, "record", "-o", trace, "--snapshot-every", "1", "--", *JOB, "small", "3001"], check=True
    )
    times: dict[int, list[float]] = {14: [], 3000: []}
    for step in [*times] * repeats:
        began = time.perf_counter()
        output = subprocess.check_output([STEPTRACE, "replay", trace, "--step", str(step), "--json"])
        times[step].append(time.perf_counter() - began)
    early, late = (statistics.median(each) for each in times.values())
    result = json.loads(output)
    print(f"jump:\n  replaying step 3000 takes {late / early:.3f}x as long as step 14 ({early:.2f} s)")
    print(f"  it was {result['fidelity']}, with {result['steps_run']} steps run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["distilgpt2", "small", "jump"], help="distilgpt2, small or jump"
    )
    parser.add_argument("--steps", type=int, default=36, help="of distilgpt2 to record")
    args = parser.parse_args()
    for part in args.parts:
        with tempfile.TemporaryDirectory() as directory:
            if part == "jump":
                measure_jump(directory, repeats=5)
            elif part == "small":
                measure_steps(part, 2000, 200, directory)
            else:
                measure_steps(part, args.steps, min(args.steps, 10), directory)


if __name__ == "__main__":
    main()
