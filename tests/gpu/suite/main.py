"""Runs the checks that only a GPU can make, in under ten minutes.

  scripts/gpu-suite build                  make everything beforehand, on a machine with nvcc and HDF5
  scripts/gpu-suite [NAME...]              run the checks whose names begin so, or all of them
  scripts/gpu-suite --rehearse [NAME...]   exercise those that mean something on a CPU, at tiny sizes

If $OUT is set, table.txt and logs.txt are kept there. The exit status is 0 if every check passed or was
rehearsed, 1 if any failed, 125 if any was not run, and 2 for bad usage.
"""

import argparse
import dataclasses
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import benchmarks, devbox, device, faults, package, probe, ranks, tools
from .harness import FAILED, NOT_RUN, PASSED, REHEARSED, Check, Row, run_all, table

CHECKS = sorted(probe.CHECKS + device.CHECKS, key=lambda check: check.name)
CHECKS += faults.CHECKS + ranks.CHECKS + devbox.CHECKS + benchmarks.CHECKS
MOST_WORKERS = 14
SHOWN_LOG_LINES = 12

# In a process of its own, since the driver does not survive a fork.
FIND_GPU = """
import ctypes
driver, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
assert driver.cuInit(0) == 0 and driver.cuDeviceGetName(name, len(name), 0) == 0
print(name.value.decode())
"""


class Report:
    """Keeps $OUT up to date, so that a run that is cut off still leaves its results."""

    def __init__(self, checks: list[Check], machine: str, rehearsal: bool) -> None:
        self.rows = {check.name: Row(check, NOT_RUN, "its turn never came") for check in checks}
        self.machine, self.rehearsal = machine, rehearsal

    def add(self, row: Row) -> None:
        if self.rehearsal and row.result == PASSED:
            row = dataclasses.replace(row, result=REHEARSED)
        self.rows[row.check.name] = row
        if row.seconds:
            print(f"{row.check.name}: {row.result}", file=sys.stderr)
        if row.result == FAILED and not os.environ.get("OUT"):
            print(*row.log.splitlines()[-SHOWN_LOG_LINES:], sep="\n", file=sys.stderr)
        self.save()

    def table(self) -> str:
        return f"{self.machine}\n{table(list(self.rows.values()))}"

    def save(self) -> None:
        if out := os.environ.get("OUT"):
            logs = (f"==== {name}: {row.result}\n{row.log}\n" for name, row in self.rows.items() if row.log)
            Path(out).mkdir(parents=True, exist_ok=True)
            Path(out, "table.txt").write_text(self.table())
            Path(out, "logs.txt").write_text("".join(logs))

    def status(self) -> int:
        results = {row.result for row in self.rows.values()}
        return 1 if FAILED in results else 125 if NOT_RUN in results else 0


def find_gpu() -> str:
    return subprocess.run([sys.executable, "-c", FIND_GPU], capture_output=True, text=True).stdout.strip()


def choose(checks: list[Check], names: list[str], parser: argparse.ArgumentParser) -> list[Check]:
    for name in names:
        if not any(check.name.startswith(name) for check in checks):
            known = " ".join(check.name for check in checks)
            parser.error(f"no check begins with {name}. Next: choose among {known}")
    return [check for check in checks if check.name.startswith(tuple(names) or "")]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "scripts/gpu-suite", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--rehearse", action="store_true", help="with .venv and build/, unless --files")
    parser.add_argument("--files", type=Path, metavar="DIR", help="the built files (default: build-gpu)")
    parser.add_argument("--budget", type=float, default=570, metavar="S", help="seconds for all checks")
    return parser


def main(checks: list[Check] = CHECKS) -> int:
    parser = make_parser()
    args = parser.parse_intermixed_args()
    files = (args.files or tools.ROOT / "build-gpu").resolve()
    if args.names == ["build"]:
        return package.build(files)
    checks = choose([check for check in checks if check.on_cpu or not args.rehearse], args.names, parser)
    gpu = "" if args.rehearse else find_gpu()
    if not gpu and not args.rehearse:
        report = Report(checks, "There is no GPU here, so nothing was checked. Next: add --rehearse", False)
        for check in checks:
            report.add(Row(check, NOT_RUN, "no GPU"))
    else:
        # Without --files, a rehearsal prefers the installation, since build-gpu may be older.
        installed = args.rehearse and not args.files and (Path(sys.prefix) / "bin/steptrace").exists()
        if not installed and not (files / "bin/steptrace").exists():
            parser.error(f"{files} holds no build. Next: scripts/gpu-suite build")
        tools.configure(None if installed else files, args.rehearse)
        report = Report(checks, gpu or "A rehearsal on the CPU, which shows nothing about a GPU.", not gpu)
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        with tempfile.TemporaryDirectory(prefix="gpu-suite-", ignore_cleanup_errors=True) as scratch:
            workers = min(MOST_WORKERS, len(os.sched_getaffinity(0)))
            run_all(checks, Path(scratch), workers, args.budget, report.add)
    print(report.table(), end="")
    return report.status()
