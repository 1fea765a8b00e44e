"""Runs the installed command as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
from published import validate

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
JOBS = ROOT / "tests" / "jobs"
STEPTRACE = str(Path(sys.prefix) / "bin" / "steptrace")
ODD = 'it\'s "my" [*?] $HOME %s \\ träce 实验'


def slow(*values):
    """A case that only scripts/exhaustive runs. Each process that imports torch costs CI several seconds."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def environment(**extra):
    # One thread, so that tests can share the cores.
    path = f"{Path(sys.prefix) / 'bin'}:{os.environ['PATH']}"  # DeepSpeed builds its extensions with ninja
    return {**os.environ, "OMP_NUM_THREADS": "1", "DS_ACCELERATOR": "cpu", "PATH": path, **extra}


def on_mock(**extra):
    """An environment in which NVIDIA's libraries are the mocks. Nothing that runs in it is a GPU result."""
    return environment(LD_LIBRARY_PATH=str(BUILD / "mock"), **extra)


def run(*command, cwd=None, env=None, **options):
    words = [str(word) for word in command]
    return subprocess.run(
        words, cwd=cwd, env=env or environment(), capture_output=True, text=True, timeout=1200, **options
    )


def steptrace(*arguments, **options):
    return run(STEPTRACE, *arguments, **options)


def job(script, *arguments):
    return [sys.executable, JOBS / script, *arguments]


def launched(ranks, script, *arguments):
    torchrun = Path(sys.prefix) / "bin" / "torchrun"
    return [torchrun, "--standalone", "--nproc-per-node", ranks, JOBS / script, *arguments]


def record(trace, command, *flags, status=0, **options):
    result = steptrace("record", "-o", trace, *flags, "--", *command, **options)
    assert result.returncode == status, result.stderr
    assert "recording stopped" not in result.stderr
    return result


def report(*arguments, status, **options):
    """The JSON that a subcommand prints, which must fit the published schema."""
    result = steptrace(arguments[0], "--json", *arguments[1:], **options)
    assert result.returncode == status, result.stdout + result.stderr
    return validate(arguments[0], json.loads(result.stdout))


def assert_jumps_exactly(trace, step, most_steps=5, **options):
    replay = report("replay", trace, "--step", step, status=0, **options)
    assert (replay["fidelity"], replay["replays"]) == ("exact", 1), replay
    assert replay["steps_run"] <= most_steps
    assert replay["events"] > 0
    return replay


def where(finding):
    return finding["kind"], finding["step"], finding["op"], finding["source"]["line"]


def marked_line(script, marker):
    """The number of the line that ends with `# marker`, or in C with `/* marker */`."""
    lines = (JOBS / script).read_text().splitlines()
    (number,) = (
        number for number, line in enumerate(lines, 1) if line.endswith((f"# {marker}", f"/* {marker} */"))
    )
    return number


def stored_entries(trace):
    """The entries of a finished trace's records, each with its name and its rows of values."""
    for path in sorted(Path(trace).glob("attempt-0/rank-0/records-*.h5")):
        with h5py.File(path) as file:
            strings, values = file["strings"][:].tobytes(), file["values"][:]
            for entry in file["entries"][:]:
                name = strings[entry["name"] :].partition(b"\0")[0].decode()
                yield entry, name, values[entry["first_value"] :][: entry["value_count"]]


def contents(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
