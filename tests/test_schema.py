"""The published JSON Schema. support.report checks every other test's JSON against it too."""

import re
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator, ValidationError
from published import PATH, SCHEMA, validate
from support import job, record, report, steptrace


def test_the_schema_is_valid_installed_and_has_every_subcommand():
    Draft202012Validator.check_schema(SCHEMA)
    assert (Path(sys.prefix) / "share/steptrace" / PATH.name).read_text() == PATH.read_text()
    subcommands = re.findall(r"^  (\w+)  +\S", steptrace("--help").stdout, re.MULTILINE)
    with_json = {name for name in subcommands if "--json" in steptrace(name, "--help").stdout}
    assert {each["$ref"].removeprefix("#/$defs/") for each in SCHEMA["anyOf"]} == with_json | {"error"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    record(folder / "good", job("hostile.py", "name", "sound"))
    record(folder / "bad", job("hostile.py", "name"), "--snapshot-every", 1, "--events", 3)
    return folder


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("show bad", 0),
        ("show missing", 2),
        ("replay bad --step 3 --list", 0),
        ("bisect bad", 1),
        ("diff good bad", 1),
        ("try bad", 1),
        ("flaky bad --step 3 --times 2", 125),
        ("dump bad", 0),
        ("dump bad --step 3", 0),
        ("events bad --step 3", 0),
        ("report bad -o report.html", 0),
        ("verify bad", 0),
        ("doctor", 0),
        ("baseline -o baseline -- python hostile.py name sound", 0),
        ("check good -- python hostile.py name", 1),
    ],
)
def test_no_field_is_left_undescribed(folder, words, status):
    subcommand, *rest = (job(word)[1] if word.endswith(".py") else word for word in words.split())
    printed = validate(subcommand, report(subcommand, *rest, status=status, cwd=folder), strict=True)
    Draft202012Validator(SCHEMA).validate(printed)


def test_the_schema_refuses_what_is_wrong(folder):
    verdict = report("bisect", folder / "bad", status=1)
    finding = verdict["findings"][0]
    for change in (
        {"verdict": "maybe"},
        {"schema": 2},
        {"findings": [{**finding, "step": "3"}]},
        {"findings": [{}]},
    ):
        with pytest.raises(ValidationError):
            validate("bisect", {**verdict, **change})
    newer = validate("bisect", {**verdict, "findings": [{**finding, "new": 1}]})
    with pytest.raises(ValidationError):
        validate("bisect", newer, strict=True)
