"""Two NCCL ranks on one GPU."""

import sys
from functools import partial

from . import tools
from .faults import NATIVE_SOURCE, marked_line
from .harness import Check, Stage, require
from .tools import figures, recorded, run

SOURCE = tools.JOBS / "parallel.py"
STEPS, FAULTY_STEP = 9, 6
WATCHED = "--hang-timeout", 8, "--on-hang", "kill"


def launched(*arguments: object) -> list[object]:
    return [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2, *arguments]


def replay(wrapper: str) -> str:
    command = launched(SOURCE, wrapper, "none")
    plain = tools.start(command)
    losses = figures(run(recorded(command, "--snapshot-every", 1)))
    require(losses == figures(tools.finish(plain)), "recording changed the losses")
    tools.require_whole(STEPS)
    events = tools.exact_replay(FAULTY_STEP)
    calls = [each for each in events if each["name"].startswith("c10d.")]
    require(calls and tools.finest(events), "the replay saw no collective, or no kernel")
    return f"{len(calls)} events of collectives"


def require_finding(kind: str, step: int, line: int) -> str:
    report = tools.ask("bisect", "run")
    require(report["verdict"] == "found", f"the verdict is {report['verdict']}: {report['reason']}")
    finding = report["findings"][0]
    found = finding["kind"], finding["step"], finding["rank"], (finding["source"] or {}).get("line")
    require(found == (kind, step, 1, line), f"found {found}, not {kind, step, 1, line}: {finding['summary']}")
    return finding["summary"][:80]


def fault(name: str, kind: str) -> str:
    watched = WATCHED if name == "hang" else ()
    run(recorded(launched(SOURCE, "ddp", name), *watched), None if watched else (0,))
    return require_finding(kind, FAULTY_STEP, marked_line(SOURCE, name))


def native(port: int, *arguments: str) -> list[object]:
    each = f'RANK=$r WORLD_SIZE=2 MASTER_PORT={port} NCCL_HOSTID=suite-$r "$@"'
    return ["sh", "-c", f"r=0; {each} & r=1; {each} && wait $!", "sh", *tools.native("trainer", *arguments)]


def native_replay() -> None:
    run(recorded(native(29611), tools.RING, "--snapshot-every", 1))
    names = [event["name"] for event in tools.exact_replay(12)]
    require("ncclAllReduce" in names, "the replay saw no call of NCCL")


def native_hang() -> str:
    run(recorded(native(29612, "skip"), tools.RING, *WATCHED), None)
    return require_finding("collective_mismatch", 9, marked_line(NATIVE_SOURCE, "instead"))


CHECKS = [
    Check(f"nccl-{name}", check, target, Stage.SPINNING, 150, on_cpu="native" not in name)
    for name, check, target in (
        ("ddp", partial(replay, "ddp"), "unchanged, and exact"),
        ("fsdp", partial(replay, "fsdp"), "unchanged, and exact"),
        ("hang", partial(fault, "hang", "collective_mismatch"), "its rank and branch"),
        ("nan", partial(fault, "nan", "non_finite"), "its rank and line"),
        ("native", native_replay, "exact"),
        ("native-hang", native_hang, "its rank and line"),
    )
]
