"""Two NCCL ranks on one GPU."""

import sys
from functools import partial

from . import tools
from .faults import marked_line
from .harness import Check, Stage, require
from .tools import figures, recorded, run

SOURCE = tools.JOBS / "parallel.py"
STEPS, FAULTY_STEP = 9, 6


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


def fault(name: str, kind: str) -> str:
    watched = ["--hang-timeout", 10, "--on-hang", "kill"] if name == "hang" else []
    run(recorded(launched(SOURCE, "ddp", name), *watched), None if watched else (0,))
    report = tools.ask("bisect", "run")
    require(report["verdict"] == "found", f"the verdict is {report['verdict']}: {report['reason']}")
    finding = report["findings"][0]
    found = finding["kind"], finding["step"], finding["rank"], (finding["source"] or {}).get("line")
    expected = kind, FAULTY_STEP, 1, marked_line(SOURCE, name)
    require(found == expected, f"found {found}, not {expected}: {finding['summary']}")
    return finding["summary"][:80]


CHECKS = [
    Check(f"nccl-{name}", check, target, Stage.SPINNING, 150, on_cpu=True)
    for name, check, target in (
        ("ddp", partial(replay, "ddp"), "unchanged, and exact"),
        ("fsdp", partial(replay, "fsdp"), "unchanged, and exact"),
        ("hang", partial(fault, "hang", "collective_mismatch"), "its rank and branch"),
        ("nan", partial(fault, "nan", "non_finite"), "its rank and line"),
    )
]
