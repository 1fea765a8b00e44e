"""A step away from its job: a rank alone, and packs."""

from functools import partial

from . import ranks, tools
from .faults import TORCH_SOURCE
from .harness import Check, Stage, require
from .tools import Json, recorded, run


def require_exact(replay: Json) -> str:
    require(replay.get("fidelity") == "exact", f"the replay gave {replay}")
    return f"{replay['events']} events"


def failing_pack() -> str:
    run(recorded(tools.job(TORCH_SOURCE.name, "overflow")), None)
    run(tools.steptrace("pack", "run", "-o", "step.h5"))
    there, here = tools.ask("replay", "step.h5"), tools.ask("replay", "step.h5", "--device", "cpu")
    require(there["symptom_reproduced"], "the failure did not come back")
    require(here["symptom_reproduced"], "the failure did not come back on the CPU")
    return f"{require_exact(there)}; {here['fidelity']} on the CPU"


def alone(wrapper: str) -> str:
    run(recorded(ranks.launched(ranks.SOURCE, wrapper, "none"), "--snapshot-every", 1))
    run(tools.steptrace("gather", "run", "--step", ranks.FAULTY_STEP))
    return require_exact(tools.ask("replay", "run", "--step", ranks.FAULTY_STEP, "--rank", 1))


CHECKS = [
    Check("devbox-pack", failing_pack, "exact, and fails on a CPU too", timeout=150, on_cpu=True),
    *(
        Check(f"devbox-alone-{wrapper}", partial(alone, wrapper), "exact", Stage.SPINNING, 150, on_cpu=True)
        for wrapper in ("ddp", "fsdp")
    ),
]
