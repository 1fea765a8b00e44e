"""Each planted fault goes through record and bisect, which must give its kind, step, kernel and line."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import tools
from .harness import Check, Stage, require
from .tools import Json

FAULTY_STEP = 9
TORCH_SOURCE = tools.JOBS / "faults.py"
NATIVE_SOURCE = tools.ROOT / "examples/native/trainer.c"


@dataclass(frozen=True)
class Fault:
    """`culprit` is a pattern for the finding's `field`. An allocation or a refused call has no kernel."""

    name: str
    kind: str
    culprit: str
    field: str = "kernel"
    on_cpu: bool = True


TORCH_FAULTS = [
    Fault("race", "race", "log_kernel", on_cpu=False),
    Fault("uninitialised", "uninitialised_read", "^aten.empty_like$", "op"),
    Fault("overrun", "unseen_write", "^suite_copy$"),
    Fault("assert", "fault", "(?i)index|gather"),
    Fault("illegal", "fault", "^suite_copy$"),
    Fault("misaligned", "fault", "^suite_copy$", on_cpu=False),
    Fault("gemm", "library_error", "^cublasSgemm", "op", on_cpu=False),
    Fault("overflow", "non_finite", "exp_kernel"),
    Fault("stuck", "stuck", "^suite_spin$"),
]
NATIVE_FAULTS = [
    Fault("race", "race", "^add_noise$", on_cpu=False),
    Fault("uninitialised", "uninitialised_read", "^normalise$"),
    Fault("overrun", "unseen_write", "^broadcast_bias$"),
    Fault("assert", "fault", "^embed$"),
    Fault("illegal", "fault", "^cross_entropy$"),
    Fault("misaligned", "fault", "^relu$"),
    Fault("gemm", "library_error", "gemm", "op"),
    Fault("overflow", "non_finite", "^exponentiate$"),
    Fault("stuck", "stuck", "^mean_loss$"),
]


def marked_line(source: Path, name: str) -> int:
    lines = enumerate(source.read_text().splitlines(), 1)
    (number,) = (number for number, line in lines if line.endswith((f"# {name}", f"/* {name} */")))
    return number


def find(command: list[object], fault: Fault, *flags: object) -> list[Json]:
    if fault.name == "stuck":
        # Longer than a first step, which loads its kernels.
        flags += (tools.RING, "--hang-timeout", 3 if tools.setup.rehearsal else 12, "--on-hang", "kill")
    tools.run(tools.recorded(command, *flags), (0, 1) if fault.name == "gemm" else None)
    report = tools.ask("bisect", "run")
    require(report["verdict"] == "found", f"the verdict is {report['verdict']}: {report['reason']}")
    return report["findings"]


def require_place(finding: Json, kind: str, source: Path, name: str) -> None:
    place = finding["source"] or {"file": "", "line": None}
    found = finding["kind"], finding["step"], Path(place["file"]).name, place["line"]
    expected = kind, FAULTY_STEP, source.name, marked_line(source, name)
    require(found == expected, f"found {found}, not {expected}: {finding['summary']}")


def require_culprit(finding: Json, fault: Fault) -> str:
    name = finding[fault.field] or finding["kernel"] or ""  # the CPU twin's GEMM is a kernel
    require(re.search(fault.culprit, name), f"it accuses {name or 'nothing'}, not {fault.culprit}")
    return name[:60]


def in_torch(fault: Fault) -> str | None:
    # Deterministic mode fills fresh memory with NaN, which gives the read a symptom.
    flags = ["--deterministic"] if fault.name == "uninitialised" else []
    findings = find(tools.job(TORCH_SOURCE.name, fault.name), fault, *flags)
    if fault.name == "assert":
        require_place(findings.pop(0), "bad_index", TORCH_SOURCE, fault.name)
        if tools.setup.rehearsal:
            return None
        require(findings, "no fault follows the bad index")
    require_place(findings[0], fault.kind, TORCH_SOURCE, fault.name)
    has_no_kernels = tools.setup.rehearsal and fault.field == "kernel"
    return None if has_no_kernels else require_culprit(findings[0], fault)


def in_native(fault: Fault) -> str:
    findings = find(tools.native("trainer_cpu" if tools.setup.rehearsal else "trainer", fault.name), fault)
    require_place(findings[0], fault.kind, NATIVE_SOURCE, fault.name)
    return require_culprit(findings[0], fault)


CHECKS = [
    Check(
        f"{family}-{fault.name}",
        partial(check, fault),
        f"{fault.kind} at its line",
        Stage.SPINNING if fault.name == "stuck" else Stage.SHARED,
        timeout=200,
        on_cpu=fault.on_cpu,
    )
    for family, check, faults in (("torch", in_torch, TORCH_FAULTS), ("native", in_native, NATIVE_FAULTS))
    for fault in faults
]
