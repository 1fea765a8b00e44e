"""JUnit and Markdown, and what every output does with text that it cannot trust."""

import json
import os
import re
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support import STEPTRACE, environment, job, record, report, steptrace

MARKUP = '<img src=x> ]]> &amp; "`` ``` | *a* [b](c) @d'
ESCAPES = "\x1b[31m\x07\r\x9b2J\u202e\u2066\u2028\uffff é"
COMMANDS = "\n::error::e\n ##[group]g\n```\n# h"
HOSTILE = "::stop-commands::s " + MARKUP + ESCAPES + COMMANDS + os.fsdecode(b"\xff\x9b\xed\xa0\x80\xc0\xaf")
SPELLED = MARKUP + r"\x1b[31m\x07\x0d\x9b2J\u202e\u2066\u2028\uffff é\n::error::e\n \x23#[group]g\n```\n# h"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    trace = tmp_path_factory.mktemp("hostile") / HOSTILE
    record(trace, job("hostile.py", HOSTILE), "--snapshot-every", 1, "--events", 3)
    return trace


def assert_inert(output):
    text = output.decode()
    assert text.replace("\n", "").isprintable(), ascii(text)
    assert not re.search(r"^\s*::|##\[", text, re.MULTILINE), text
    return text


def printed(*arguments, cwd=None):
    result = subprocess.run(
        [STEPTRACE, *map(str, arguments)], capture_output=True, env=environment(), cwd=cwd
    )
    assert_inert(result.stderr)
    return assert_inert(result.stdout)


def summaries(folder, *arguments, status):
    """The test suite, and the Markdown's tokens."""
    junit, markdown = folder / "junit.xml", folder / "summary.md"
    result = steptrace("bisect", *arguments, "--junit", junit, "--markdown", markdown)
    assert result.returncode == status, result.stderr
    assert_inert(junit.read_bytes())
    blocks = MarkdownIt().enable("table").parse(assert_inert(markdown.read_bytes()))
    tokens = [token for block in blocks for token in (block, *(block.children or ()))]
    return ElementTree.parse(junit).find("testsuite"), tokens


def counts(suite):
    return {
        name: int(suite.get(name)) for name in ("failures", "skipped", "errors") if suite.get(name) != "0"
    }


def assert_only_our_markup(tokens):
    ours = [
        "heading",
        "bullet_list",
        "list_item",
        "paragraph",
        "strong",
        "inline",
        "text",
        "code_inline",
        "fence",
    ]
    assert {re.sub("_open|_close", "", token.type) for token in tokens} <= set(ours)
    assert [token.type for token in tokens if token.type in ("heading_open", "fence")] == [
        "heading_open",
        "fence",
    ]
    assert not any("img" in token.content for token in tokens if token.type == "text")


@pytest.mark.parametrize(
    "words",
    ["show", "verify", "bisect", "events --step 3", "replay --step 3 --list", "flaky --step 3 --times 2"],
)
def test_hostile_text_is_spelled_out_on_a_terminal_and_escaped_in_json(hostile, words):
    subcommand, *options = words.split()
    assert SPELLED in printed(subcommand, hostile.name, *options, cwd=hostile.parent)
    result = json.loads(printed(subcommand, hostile, *options, "--json"))
    assert json.dumps(MARKUP + ESCAPES + COMMANDS + "?" * 7)[1:-1] in json.dumps(result)


def test_a_finding_is_a_failure_and_its_names_stay_text(hostile, tmp_path):
    suite, tokens = summaries(tmp_path, hostile, status=1)
    case = suite.find("testcase")
    assert counts(suite) == {"failures": 1}
    assert [(each.tag, each.get("type"), len(each)) for each in case] == [("failure", "non_finite", 0)]
    assert all(
        SPELLED in text for text in (case.get("name"), case.get("file"), case[0].get("message"), case[0].text)
    )
    assert_only_our_markup(tokens)
    assert "steptrace bisect: found in step 3, rank 0" in [token.content for token in tokens]
    assert sum(SPELLED in token.content for token in tokens if token.type == "code_inline") >= 3


@pytest.mark.exhaustive
def test_an_exceptions_message_and_line_stay_text(tmp_path):
    script = tmp_path / f"{MARKUP}.py"
    script.write_text(
        "import torch\nmodel = torch.nn.Linear(1, 1)\noptimizer = torch.optim.SGD(model.parameters())\n"
        "for step in range(3):\n    model(torch.ones(1)).sum().backward()\n"
        f"    assert step < 2, {MARKUP + ESCAPES + COMMANDS!r}\n    optimizer.step()\n"
    )
    record(tmp_path / "run", job(script), status=1, errors="replace")
    suite, tokens = summaries(tmp_path, tmp_path / "run", status=1)
    assert MARKUP + r"\x1b[31m" in suite.find("testcase/failure").text
    assert_only_our_markup(tokens)


def test_clean_passes_and_markdown_is_appended(tmp_path):
    record(tmp_path / "run", job("hostile.py", "name", "sound"))
    (tmp_path / "summary.md").write_text("Earlier steps")
    (tmp_path / "junit.xml").write_text("<testsuites>an earlier run</testsuites>")
    suite, tokens = summaries(tmp_path, tmp_path / "run", status=0)
    assert (counts(suite), [each.tag for each in suite.find("testcase")]) == ({}, ["system-out"])
    assert [each.content for each in tokens if each.type == "inline"][:2] == [
        "Earlier steps",
        "steptrace bisect: clean",
    ]


def test_inconclusive_is_neither_a_pass_nor_a_failure(tmp_path):
    record(tmp_path / "run", ["false"], status=1)
    suite, _ = summaries(tmp_path, tmp_path / "run", status=125)
    assert counts(suite) == {"skipped": 1}
    assert suite.find("testcase/skipped").get("message")


def test_unreadable_input_is_an_error(tmp_path):
    suite, tokens = summaries(tmp_path, tmp_path / HOSTILE, status=2)
    assert counts(suite) == {"errors": 1}
    assert SPELLED in suite.find("testcase/error").get("message")
    assert_only_our_markup(tokens)


def test_a_file_that_cannot_be_the_summary_is_refused_before_any_replay(hostile, tmp_path):
    script = tmp_path / "train.py"
    script.write_text("import torch")
    for flags in (
        ("--junit", script),
        ("--markdown", tmp_path / "no/such.md"),
        ("--junit", "a", "--markdown", "a"),
    ):
        result = steptrace("bisect", hostile, *flags, cwd=tmp_path)
        assert (result.returncode, "Next: " in result.stderr, "replaying" in result.stderr) == (
            2,
            True,
            False,
        )
    assert script.read_text() == "import torch"


def test_a_full_disk_does_not_lose_the_verdict(hostile):
    assert report("bisect", hostile, "--markdown", "/dev/full", status=2)["verdict"] == "found"
