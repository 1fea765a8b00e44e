"""How a check runs jobs and the command. All that they print goes to the check's log."""

import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .harness import NotRun, require

ROOT = Path(__file__).resolve().parents[3]
JOBS = ROOT / "tests/gpu/jobs"
RING = "--launch-ring"
LONGEST_SHOWN_OUTPUT = 20_000
Json = dict[str, Any]


@dataclass
class Setup:
    prefix: Path = Path(sys.prefix)
    programs: Path = ROOT / "build/examples/native"
    rehearsal: bool = False


setup = Setup()


def configure(files: Path | None, rehearsal: bool) -> None:
    """Without `files`, the command is the one installed beside this interpreter."""
    if files:
        setup.prefix, setup.programs = files, files / "bin"
    setup.rehearsal = rehearsal
    os.environ.update(
        SUITE_DEVICE="cpu" if rehearsal else "cuda",
        SUITE_EXTENSION=str(setup.programs / "libsuite_extension.so"),
        OMP_NUM_THREADS="1",
        TORCHINDUCTOR_COMPILE_THREADS="1",
        NCCL_SOCKET_IFNAME="lo",
        GLOO_SOCKET_IFNAME="lo",
        NCCL_IB_DISABLE="1",
        NCCL_RAS_ENABLE="0",
        NCCL_DEBUG="WARN",
    )


def job(script: str, *arguments: object) -> list[object]:
    return [sys.executable, JOBS / script, *arguments]


def native(name: str, *arguments: object) -> list[object]:
    """Also lets the rest of this check find libsteptrace, and PyTorch's cuBLAS and CUPTI."""
    if not (setup.programs / name).exists():
        raise NotRun(f"{name} is not built. Next: scripts/gpu-suite build")
    spec = importlib.util.find_spec("nvidia")
    homes = (spec and spec.submodule_search_locations) or []
    inherited = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    words = [
        f"{setup.prefix}/lib/steptrace",
        *inherited,
        *(f"{home}/{part}/lib" for home in homes for part in ("cu13", "nccl")),
    ]
    os.environ["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, words)))
    return [setup.programs / name, *arguments]


def steptrace(*arguments: object) -> list[object]:
    return [setup.prefix / "bin/steptrace", *arguments]


def recorded(command: list[object], *flags: object, trace: str = "run") -> list[object]:
    return steptrace("record", "-o", trace, *flags, "--", *command)


def start(command: list[object], **options: Any) -> subprocess.Popen[str]:
    words = list(map(str, command))
    print("$", shlex.join(words))
    return subprocess.Popen(words, stdout=subprocess.PIPE, text=True, errors="replace", **options)


def last_message() -> str:
    """Of the job rather than of the command, where there is one."""
    lines = Path("log").read_text(errors="replace").rpartition("\n$ ")[2].splitlines()
    telling = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)]
    return (telling or [line for line in lines[1:] if re.match(r"[^=].*\w", line)] or [""])[-1]


def finish(process: subprocess.Popen[str], statuses: tuple[int, ...] | None = (0,)) -> str:
    """Returns the standard output. With `statuses` of None, the process must fail."""
    output = process.communicate()[0]
    print(output[:LONGEST_SHOWN_OUTPUT].rstrip())
    status, name = process.returncode, Path(process.args[0]).name
    expected = status != 0 if statuses is None else status in statuses
    require(expected, f"{name} exited with {status}: {last_message()}")
    return output


def run(command: list[object], statuses: tuple[int, ...] | None = (0,), **options: Any) -> str:
    return finish(start(command, **options), statuses)


def figures(output: str) -> dict[str, list[Any]]:
    """The values that a job printed as lines of `= NAME JSON`."""
    found: dict[str, list[Any]] = {}
    for name, value in re.findall(r"^= (\S+) (.*)$", output, re.MULTILINE):
        found.setdefault(name, []).append(json.loads(value))
    return found


def ask(subcommand: str, *arguments: object) -> Json:
    """The caller judges the answer, so any status but that of bad usage will do."""
    return json.loads(run(steptrace(subcommand, "--json", *arguments), (0, 1, 125)))


def require_whole(steps: int, trace: str = "run") -> Json:
    """A recording that gave up would be cheap and harmless too, so it must not count."""
    shown = ask("show", trace)
    require(shown["steps"] == steps, f"the trace holds {shown['steps']} of {steps} steps: {shown['notes']}")
    gave_up = re.search("recording stopped.*|there is no ring.*", Path("log").read_text(errors="replace"))
    require(not gave_up, gave_up[0] if gave_up else "")
    return shown


def events(step: int, trace: str = "run") -> list[Json]:
    return ask("events", trace, "--step", step)["list"]


def of_kind(kind: str, found: list[Json]) -> list[Json]:
    return [event for event in found if event["kind"] == kind]


def finest(found: list[Json]) -> list[Json]:
    """The kernels, or in a rehearsal the operators."""
    return of_kind("operator" if setup.rehearsal else "kernel", found)


def require_hashed(step: int, least: int) -> int:
    """Returns how many kernels the step has."""
    kernels = finest(events(step))
    hashed = sum(any(value["digest"] for value in kernel["values"]) for kernel in kernels)
    require(hashed >= max(least, len(kernels) // 2), f"only {hashed} of {len(kernels)} kernels have digests")
    return len(kernels)


def exact_replay(step: int, *flags: object, trace: str = "run") -> list[Json]:
    replay = ask("replay", trace, "--step", step, "--list", *flags)
    require(replay["fidelity"] == "exact", f"the replay was {replay['fidelity']}: {replay['difference']}")
    return replay["list"]
