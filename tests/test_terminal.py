"""Colour, progress and help, on a pseudo-terminal and off it."""

import contextlib
import os
import pty
import re
import subprocess
import termios

import pytest
from support import JOBS, STEPTRACE, environment, job, record, steptrace

COLOUR = re.compile(r"\x1b\[[\d;]*m")
PROGRESS = re.compile(r"\r([^\r\n\x1b]+)\x1b\[K")
SLOW = f"""import sys, time
sys.path.insert(0, {str(JOBS)!r})
import bare
for step in bare.steps(3):
    time.sleep(3 * (step == 1))
"""


def on_terminal(*arguments, columns=100, **variables):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    env = environment(**{"TERM": "xterm", "NO_COLOR": "", **variables})
    output = b""
    with subprocess.Popen([STEPTRACE, *map(str, arguments)], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how a terminal's output ends
            while chunk := os.read(ours, 4096):
                output += chunk
    os.close(ours)
    return output.decode()


@pytest.fixture(scope="module")
def slow_trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slow")
    (folder / "train.py").write_text(SLOW)
    record(folder / "run", job(folder / "train.py"))
    return folder / "run"


def test_colour_needs_a_terminal_that_wants_it(tmp_path):
    record(tmp_path / "run", job("hostile.py", "name"))
    coloured = on_terminal("bisect", tmp_path / "run")
    assert "\x1b[1mFirst bad kernel: step 3" in coloured
    assert not COLOUR.search(on_terminal("bisect", tmp_path / "run", NO_COLOR="1"))
    assert not COLOUR.search(on_terminal("bisect", tmp_path / "run", "--json"))
    assert "\x1b" not in on_terminal("bisect", tmp_path / "run", TERM="dumb")
    assert "\x1b" not in steptrace("bisect", tmp_path / "run", env=environment(TERM="xterm")).stdout


def test_a_replay_shows_the_time_that_remains_and_then_erases_it(slow_trace):
    output = on_terminal("replay", slow_trace, "--step", 1)
    assert any(
        re.fullmatch(r"replaying step 1: \d+%, about \d+ s left", line) for line in PROGRESS.findall(output)
    )
    assert "\r\x1b[K\x1b[1;32mStep 1: exact" in output


def test_repeats_have_one_line_of_progress_that_fits_the_window(slow_trace):
    lines = PROGRESS.findall(on_terminal("flaky", slow_trace, "--step", 1, "--times", 2, columns=36))
    assert any(line.endswith("s left") for line in lines)
    assert all(len(line) < 36 and "replaying" not in line for line in lines)


@pytest.mark.exhaustive
def test_progress_in_a_log_is_plain_lines(tmp_path):
    (tmp_path / "train.py").write_text(SLOW.replace("sleep(3", "sleep(40"))
    record(tmp_path / "run", job(tmp_path / "train.py"))
    result = steptrace("replay", tmp_path / "run", "--step", 1)
    assert re.search(r"^steptrace: replaying step 1: \d+%, about \d+ s left$", result.stderr, re.MULTILINE)
    assert "\x1b" not in result.stderr


def test_every_subcommand_has_an_example_with_options_that_it_knows():
    subcommands = re.findall(r"^  (\w+)  +\S", steptrace("--help").stdout, re.MULTILINE)
    assert {"record", "flaky"} < set(subcommands)
    for subcommand in subcommands:
        text, example = steptrace(subcommand, "--help").stdout.split("\nExample")
        uses = re.findall(rf"steptrace {subcommand}\b(.*)", example)
        assert uses, subcommand
        for use in uses:
            assert all(option in text for option in re.findall(r" (--?[a-z-]+)", use.split(" -- ")[0])), use
