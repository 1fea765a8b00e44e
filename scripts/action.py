"""The check of action.yml. Inputs come in variables, and the verdict goes into the step's outputs."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

Result = dict[str, Any]

# Taken out of the environment, where the job would inherit them.
NAMES = "steptrace", "baseline", "command", "time_limit", "find_commit", "good_commit", "build", "link"
INPUTS = {name: os.environ.pop(f"INPUT_{name.upper()}") for name in NAMES}


def judge(results: Path, subcommand: str, *arguments: str) -> Result:
    junit = results / f"{subcommand}.xml"
    summaries = f"--junit={junit}", f"--markdown={os.environ['GITHUB_STEP_SUMMARY']}"
    options = "--json", f"--time-limit={INPUTS['time_limit']}", *summaries
    words = INPUTS["steptrace"], subcommand, *arguments, *options, "--", *shlex.split(INPUTS["command"])
    ended = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    (results / f"{subcommand}.json").write_bytes(ended.stdout)
    if junit.exists() and junit.stat().st_size:  # it holds the verdict as a terminal would show it
        print(ElementTree.parse(junit).findtext(".//testcase/*"), flush=True)
    result: Result = json.loads(ended.stdout or "{}")
    return result or {"error": f"steptrace {subcommand} ended with status {ended.returncode}"}


def find_commit(results: Path, check: Result) -> Result:
    good = INPUTS["good_commit"] or check["baseline"]["commit"]
    if not good:
        print("steptrace: the baseline has no commit. Next: set good-commit", file=sys.stderr)
        return {}
    options = [f"--{name}={INPUTS[name]}" for name in ("build", "link") if INPUTS[name]]
    options += [] if check["baseline"]["deterministic"] else ["--no-deterministic"]
    steps = [
        each["step"] for each in (*check["findings"], check["symptom"]) if each and each["step"] is not None
    ]
    options += [f"--steps={max(steps) + 1}"] if steps else []
    return judge(results, "commits", good, "HEAD", *options)


def outputs_of(result: Result) -> Result:
    verdict = result.get("verdict", "error")
    finding = result["findings"][0] if verdict == "found" and result["findings"] else {}
    source = finding.get("source") or {}
    return {
        "verdict": verdict,
        "summary": result.get("summary") or result.get("error"),
        "commit": result.get("commit"),
        **{name: finding.get(name) for name in ("step", "rank", "op", "kernel")},
        **{name: source.get(name) for name in ("file", "line")},
    }


def one_line(value: object) -> str:
    """A line break would begin another output."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(value))


def main() -> None:
    folder = Path(tempfile.mkdtemp(prefix="steptrace-", dir=os.environ["RUNNER_TEMP"]))
    results = folder / "results"
    trace = folder / "run"  # it holds weights and data, and is not uploaded
    results.mkdir()
    result = judge(results, "check", INPUTS["baseline"], f"--output={trace}")
    if trace.exists():
        subprocess.run([INPUTS["steptrace"], "report", trace, "-o", results / "report.html"])
    if result.get("verdict") == "found" and INPUTS["find_commit"] == "true":
        search = find_commit(results, result)
        result = search if search.get("verdict") == "found" else result
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        for name, value in {**outputs_of(result), "results": results}.items():
            print(f"{name}={'' if value is None else one_line(value)}", file=file)


if __name__ == "__main__":
    try:
        shlex.split(INPUTS["command"])
    except ValueError as error:
        sys.exit(f"steptrace: the command cannot be split into words: {error}. Next: mend its quotes")
    main()
