"""Prints the CPU time that reports of large simulated runs take to write, beside `show`, and in Chromium."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

STEPTRACE = str(Path(sys.prefix) / "bin" / "steptrace")
RUNS = {
    "1,000,000 steps": ("simulated_run.py", "1000000", "0"),
    "100,000 events": ("simulated_run.py", "20", "100000"),
    "1,024 ranks": ("simulated_ranks.py", "1024", "skip", "61"),
}


def seconds_of(*arguments: str | Path) -> float:
    before = os.times()
    subprocess.run([STEPTRACE, *arguments], capture_output=True, check=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def open_page(browser: Browser, path: Path) -> str:
    page = browser.new_page()
    page.set_default_timeout(0)
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def used() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return float(next(each["value"] for each in metrics if each["name"] == "ThreadTime"))

    page.goto(path.as_uri())
    page.wait_for_selector(".plot svg")
    opened = used()
    result = f"opens in {opened:.2f} s"
    if box := page.query_selector("input"):
        box.fill("gelu layers.7")
        result += f", searches in {used() - opened:.2f} s"
    page.close()
    return result


def measure(browser: Browser, scratch: Path, script: str, *arguments: str) -> str:
    job = [sys.executable, str(Path(__file__).with_name(script)), *arguments]
    subprocess.run([STEPTRACE, "record", "-o", scratch / "run", "--", *job], capture_output=True)
    show = seconds_of("show", scratch / "run")
    parts = [f"show {show:.2f} s"]
    for name in ("report.html", "report.json"):
        seconds = seconds_of("report", scratch / "run", "-o", scratch / name)
        size = (scratch / name).stat().st_size / 1e6
        parts.append(f"{name} {seconds:.2f} s ({seconds / max(show, 0.01):.1f}x), {size:.1f} MB")
    return "; ".join([*parts, open_page(browser, scratch / "report.html")])


def main() -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, job in RUNS.items():
            with tempfile.TemporaryDirectory() as scratch:
                print(f"{name}: {measure(browser, Path(scratch), *job)}", flush=True)


if __name__ == "__main__":
    main()
