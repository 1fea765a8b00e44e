"""What steptrace assumes of the driver and the hardware."""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
from functools import partial
from pathlib import Path

from . import tools
from .harness import Check, NotRun, Stage, require
from .tools import RING, figures, job, native, of_kind, recorded, run

CULPRITS = {"illegal": "suite_store", "assert": "suite_assert", "spin": "suite_spin", "killed": "suite_spin"}
FAULTY_STEP = 9


def require_named(fault: str) -> None:
    """The culprit comes between launches of other names, so only the right marker leads to it."""
    symptom = tools.ask("show", "run")["symptom"] or {}
    found = symptom.get("kernel"), symptom.get("step")
    require(found == (CULPRITS[fault], FAULTY_STEP), f"the first unfinished launch and its step were {found}")


def marker(fault: str) -> None:
    hang = ["--hang-timeout", 5, "--on-hang", "kill"] if fault == "spin" else []
    run(recorded(native("suite_launches", fault, 5), RING, *hang), None)
    require_named(fault)


def marker_cost() -> str:
    """The fault at the end shows that the markers were there."""
    command = native("suite_launches", "illegal", 20_000)
    plain, marked = (
        statistics.median(figures(run(each, None))["microseconds"])
        for each in (command, recorded(command, RING))
    )
    require_named("illegal")
    figure = f"{marked - plain:.2f} us added to {plain:.2f}"
    require(marked - plain < 3, figure)
    return figure


def callback() -> str:
    return f"{figures(run(native('suite_callback')))['microseconds'][0]:.0f} us a round"


def memfd() -> str:
    printed = figures(run(native("suite_memfd")))
    figure = f"{printed['rate'][-1] / 1e9:.1f} GB/s; registered in {printed['registration'][0]:.1f} s"
    require(printed["rate"][-1] >= 20e9, figure)
    return figure


def graph_nodes() -> None:
    run(native("suite_graph"))


def graph_replay() -> None:
    run(recorded(job("graphed.py"), "--snapshot-every", 1))
    tools.require_whole(8)
    names = [event["name"] for event in tools.exact_replay(6)]
    require(tools.setup.rehearsal or names.count("cuGraphLaunch") == 1, f"the step's events are {names}")


def trigger_dump(process: subprocess.Popen[str]) -> None:
    require(any(line.startswith("= planted") for line in process.stdout), "the kernel was never launched")
    require(Path("pipe").is_fifo(), "the driver made no pipe")
    pipe = os.open("pipe", os.O_WRONLY)
    os.set_blocking(pipe, False)
    os.write(pipe, bytes(1 << 20))  # as much as fits, in case the driver's read is buffered
    os.close(pipe)


def core_dump(fault: str) -> None:
    debugger = shutil.which("cuda-gdb") or shutil.which("/usr/local/cuda/bin/cuda-gdb")
    if not debugger:
        raise NotRun("cuda-gdb is needed to read the dump")
    switch = "CUDA_ENABLE_USER_TRIGGERED_COREDUMP" if fault == "spin" else "CUDA_ENABLE_COREDUMP_ON_EXCEPTION"
    settings = {
        switch: "1",
        "CUDA_COREDUMP_FILE": str(Path("dump").resolve()),
        "CUDA_COREDUMP_PIPE": str(Path("pipe").resolve()),
        "CUDA_COREDUMP_SHOW_PROGRESS": "1",
        "CUDA_COREDUMP_GENERATION_FLAGS": "skip_global_memory,skip_shared_memory,skip_local_memory",
    }
    command = recorded(native("suite_launches", fault, 5), RING)
    process = tools.start(command, env=os.environ | settings)
    if fault == "spin":
        trigger_dump(process)
    with contextlib.suppress(subprocess.TimeoutExpired):  # the driver aborts it once the dump is whole
        process.wait(30)
    require(Path("dump").exists(), "no dump was written")
    # The dump holds the names of all kernels, so it takes a backtrace to tell which was running.
    trace = run([debugger, "-nx", "-batch", "-ex", "target cudacore dump", "-ex", "backtrace"], (0, 1))
    require(re.search(rf"^#\d+ .*\b{CULPRITS[fault]}\b", trace, re.MULTILINE), "the backtrace names another")


def two_ranks(trace: str, *arguments: str) -> dict[str, list[object]]:
    both = ["sh", "-c", 'for rank in 0 1; do RANK=$rank WORLD_SIZE=2 "$@" & done; wait', "sh"]
    command = [*both, *job("ranks.py", Path(f"{trace}.store").resolve(), *arguments)]
    printed = figures(run(recorded(command, RING, trace=trace)))
    require("last0" in printed and "last1" in printed, f"a rank did not finish: {tools.last_message()}")
    return printed


def collectives() -> str:
    whole, short = two_ranks("whole"), two_ranks("short", "omit")
    sums = [printed[f"sums{rank}"] for printed in (whole, short) for rank in (0, 1)]
    require(sums[0] and sums.count(sums[0]) == 4, "the sums differ between ranks or runs")
    (count, finished), (other, _) = short["last0"][0], short["last1"][0]
    require(whole["last0"] == whole["last1"] == [[count, True]], "the ranks disagree with no call omitted")
    require(count == other + 1 and not finished, f"the omission left sequence numbers {count} and {other}")
    return f"sequence numbers {count} and {other}"


def bad_gemm() -> str:
    """The same call in the step before shows that its launches would have been seen."""
    run(recorded(native("trainer", "gemm"), RING, "--events", f"{FAULTY_STEP - 1}-{FAULTY_STEP}"), (0, 1))
    found = []
    for step in (FAULTY_STEP - 1, FAULTY_STEP):
        events = tools.events(step)
        require(of_kind("library", events), f"step {step} has no call of cuBLAS")
        call = of_kind("library", events)[0]
        found.append((call, sum(each["parent"] == call["ordinal"] for each in of_kind("kernel", events))))
    (good, good_launches), (bad, bad_launches) = found
    require(good_launches and not good["error"], f"the valid call has {good_launches} launches: {good}")
    require(bad["error"] and bad["detail"]["ldc"] < bad["detail"]["m"], f"the invalid call is {bad}")
    require(not bad_launches, f"the invalid call has {bad_launches} launches")
    return f"{bad['name']}: {bad['error']}"


def digests() -> str:
    return f"{figures(run(native('suite_digests')))['tensors'][0]} tensors"


def doctor() -> None:
    checks = {check["name"]: check for check in tools.ask("doctor")["checks"]}
    broken = [check for check in checks.values() if check["health"] == "broken"]
    require(not broken, f"it reports {broken}")
    require(tools.setup.rehearsal or checks["GPU"]["health"] == "works", f"it reports {checks.get('GPU')}")


def snapshots() -> None:
    """A snapshot that the next update tore would not match its record."""
    run(recorded(job("gpt.py", "--steps", 8, "--deterministic"), "--snapshot-every", 1))
    tools.require_whole(8)
    require(tools.ask("verify", "run")["intact"], "the trace is damaged")
    for flags in ([], ["--on-stream"]):
        require(tools.finest(tools.exact_replay(6, *flags)), "the replay saw no kernel")


CHECKS = [
    *(
        Check(f"04-marker-{fault}", partial(marker, fault), "the culprit is named", Stage.FIRST, 60)
        for fault in CULPRITS
    ),
    Check("05-marker-cost", marker_cost, "< 3 us a launch", Stage.ALONE, 30),
    Check("06-cupti-callback", callback, "10,000 rounds", Stage.ALONE, 40),
    Check("10-memfd", memfd, ">= 20 GB/s, and intact", Stage.ALONE, 60),
    Check("11-graph-nodes", graph_nodes, "3 replays match eager", timeout=60),
    Check("11-graph-replay", graph_replay, "exact, as one event", on_cpu=True),
    Check("12-dump-exception", partial(core_dump, "illegal"), "the culprit is named", Stage.SPINNING, 60),
    Check("12-dump-pipe", partial(core_dump, "spin"), "the culprit is named", Stage.SPINNING, 60),
    Check("13-collectives", collectives, "repeats; omission shows", Stage.SPINNING, on_cpu=True),
    Check("14-bad-gemm", bad_gemm, "a status, and no launch", timeout=60),
    Check("digests", digests, "equal to the CPU's"),
    Check("doctor", doctor, "nothing broken", timeout=60, on_cpu=True),
    Check("snapshots", snapshots, "replays are exact", on_cpu=True),
]
