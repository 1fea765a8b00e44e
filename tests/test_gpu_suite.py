"""scripts/gpu-suite where there is no GPU."""

import re
import sys
from pathlib import Path

import pytest
from support import ROOT, environment, run

SUITE = [sys.executable, ROOT / "scripts" / "gpu-suite"]

# The real command line, over checks that go wrong on purpose.
TOY_SUITE = f"""
import os, subprocess, sys, time
sys.path.insert(0, {str(ROOT / "tests" / "gpu")!r})
from suite import harness, main, tools

def hangs():
    orphan = "setsid sleep 600 & echo $! > $OUT/orphan"
    subprocess.run(["sh", "-c", orphan])
    time.sleep(600)

def job_fails():
    tools.run([sys.executable, "-c", "raise KeyError('from the job')"])

def lacks_tool():
    raise harness.NotRun("no such tool")

checks = {{
    "holds": lambda: "7 GB/s",
    "fails": lambda: harness.require(False, "two is not three"),
    "raises": lambda: 1 / 0,
    "dies": lambda: os._exit(0),
    "job": job_fails,
    "hangs": hangs,
    "lacks": lacks_tool,
}}
sys.exit(main.main([harness.Check(name, run, "aim", timeout=2, on_cpu=True) for name, run in checks.items()]))
"""


def rows_of(table):
    """Each check's result and its figure or reason."""
    cells = (re.split(r" {2,}", line) for line in table.splitlines()[2:-1])
    return {name: (result, "".join(text)) for name, result, _, _, *text in cells}


def run_toy_suite(out, *arguments):
    return run(sys.executable, "-c", TOY_SUITE, "--rehearse", *arguments, env=environment(OUT=str(out)))


def assert_rehearsed(*names):
    result = run(*SUITE, "--rehearse", "--budget", 1100, *names)
    assert result.returncode == 0, result.stdout + result.stderr
    assert {outcome for outcome, _ in rows_of(result.stdout).values()} == {"rehearsed on CPU"}
    assert "passed" not in result.stdout + result.stderr


def test_without_a_gpu_nothing_passes():
    result = run(*SUITE, env=environment(CUDA_VISIBLE_DEVICES=""))
    assert result.returncode == 125
    assert "no GPU" in result.stdout.splitlines()[0]
    rows = rows_of(result.stdout)
    assert set(rows.values()) == {("not run", "no GPU")}
    assert {name[:2] for name in rows if name[0].isdigit()} == {f"{number:02}" for number in range(1, 15)}


def test_an_unknown_name_is_bad_usage():
    result = run(*SUITE, "--rehearse", "nonsense")
    assert result.returncode == 2
    assert "torch-overflow" in result.stderr


def test_build_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "notes").touch()
    assert run(*SUITE, "build", "--files", tmp_path).returncode == 1
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_failures_and_timeouts_stay_in_their_rows(tmp_path):
    result = run_toy_suite(tmp_path)
    assert result.returncode == 1
    assert rows_of(result.stdout) == {
        "holds": ("rehearsed on CPU", "7 GB/s"),
        "fails": ("failed", "two is not three"),
        "raises": ("failed", "ZeroDivisionError('division by zero')"),
        "dies": ("failed", "the check's process died"),
        "job": ("failed", f"{Path(sys.executable).name} exited with 1: KeyError: 'from the job'"),
        "hangs": ("failed", "timed out after 2 s"),
        "lacks": ("not run", "no such tool"),
    }
    assert (tmp_path / "table.txt").read_text() == result.stdout
    assert "==== raises: failed\nTraceback" in (tmp_path / "logs.txt").read_text()
    status = Path("/proc", (tmp_path / "orphan").read_text().strip(), "status")
    assert not status.exists() or "zombie" in status.read_text()


@pytest.mark.parametrize("arguments", [["holds", "lacks"], ["hangs", "--budget", 0.5], ["--budget", 0]])
def test_a_check_that_was_not_run_is_no_success(tmp_path, arguments):
    assert run_toy_suite(tmp_path, *arguments).returncode == 125


def test_a_small_rehearsal():
    assert_rehearsed("02-harmless", "torch-assert", "native-overflow", "native-gemm", "doctor")


@pytest.mark.exhaustive
def test_the_whole_rehearsal():
    assert_rehearsed()
