"""Takes one case through `record` and `bisect`."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

from generator import HERE, draw, script, truth
from judge import judge_fault, judge_healthy

BUILD = HERE.parent.parent / "build"
STEPTRACE = Path(sys.prefix) / "bin" / "steptrace"
MOST_DRAWS = 8
# Starts `$1` ranks of the rest, and fails if one does.
LAUNCHER = """ranks=$1; shift
for rank in $(seq 0 $((ranks - 1))); do RANK=$rank WORLD_SIZE=$ranks "$@" & started="$started $!"; done
for each in $started; do wait $each || status=1; done
exit $status"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def steptrace(case, folder, *arguments):
    variables = {
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": f"{HERE}:{HERE.parent / 'jobs'}",
        "PYTHONWARNINGS": "ignore",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    if case.form.is_mock:
        variables |= {"LD_LIBRARY_PATH": str(BUILD / "mock"), "MOCK_CUDA_EAGER_LEGACY": "1"}
    command = [STEPTRACE, *arguments]
    return subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=600
    )


def record(case, folder, name):
    """What the job itself showed: its status, and each rank's losses and last weights."""
    (folder / f"{name}.py").write_text(script(case, name == "bad")[0])
    command, ranks = [sys.executable, f"{name}.py"], case.settings["RANKS"]
    if ranks > 1:
        place = ("MASTER_ADDR=127.0.0.1", f"MASTER_PORT={free_port()}")
        command = ["env", *place, "sh", "-c", LAUNCHER, "launch", str(ranks), *command]
    (folder / "recording").touch()
    result = steptrace(case, folder, "record", "-o", name, *case.flags, "--", *command)
    (folder / "recording").unlink()
    (folder / f"{name}.log").write_text(result.stdout + result.stderr)
    lines = re.findall(r"^(loss|update|weights) (\d+) (\S+)$", result.stdout, re.MULTILINE)
    return result.returncode, sorted(lines, key=lambda line: line[1])


def has_failed(status, lines):
    replicas = {value for what, _, value in lines if what == "weights"}
    return (
        status != 0
        or len(replicas) > 1
        or any(value in ("nan", "inf", "-inf", "stuck") for _, _, value in lines)
    )


def until_update(lines, step):
    """Each rank's lines up to the end of that step."""
    updates = Counter()
    for what, rank, value in lines:
        if updates[rank] <= step:
            yield what, rank, value
        updates[rank] += what == "update"


def has_parted(good, bad, step):
    return good[0] != bad[0] or [*until_update(good[1], step)] != [*until_update(bad[1], step)]


def bisect(case, folder, *traces):
    result = steptrace(case, folder, "bisect", "--json", *traces)
    (folder / f"{'-'.join(traces)}.json").write_text(result.stdout)
    return json.loads(result.stdout or json.dumps({"error": f"bisect ended with {result.returncode}"}))


def try_case(case, folder):
    """The outcome and its reason, or None if the fault changed nothing that the job shows."""
    is_healthy = case.form.kind == "healthy"
    bad = record(case, folder, "bad")
    good = record(case, folder, "good") if case.runs == 2 else None
    if (good and has_failed(*good)) or (is_healthy and (has_failed(*bad) or bad != (good or bad))):
        raise RuntimeError(f"a job without a fault failed, or gave other results: see {folder}")
    if is_healthy:
        return judge_healthy(
            [bisect(case, folder, *each) for each in (["bad"], ["good", "bad"])[: case.runs]]
        )
    if not (has_parted(good, bad, case.settings["STEP"]) if good else has_failed(*bad)):
        return None
    return judge_fault(bisect(case, folder, *["good", "bad"][-case.runs :]), truth(case))


def run_case(name, folder, seed=0):
    """Leaves the scripts, traces and verdicts of its last draw in `folder`."""
    for attempt in range(MOST_DRAWS):
        case = draw(name, seed, attempt)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if judged := try_case(case, folder):
            return {
                "kind": case.form.kind,
                "form": f"{case.form.kind}/{case.form.name}",
                "model": case.model,
                "ranks": case.settings["RANKS"],
                "runs": case.runs,
                "is_mock": case.form.is_mock,
                "redrawn": attempt,
                "outcome": judged[0],
                "why": judged[1],
            }
    raise RuntimeError(f"{name} changed nothing in {MOST_DRAWS} draws")
