"""What users build on may grow, but not shrink or change. Run this file to print promises.txt anew."""

import collections
import dataclasses
import functools
import inspect
import re
import sys
import textwrap
from pathlib import Path

import pytest
import steptrace as package
from published import SCHEMA
from steptrace import reader
from support import ROOT, run, steptrace

PATH = Path(__file__).with_name("promises.txt")
LIBRARIES = Path(sys.prefix) / "lib/steptrace"
TRACES = ROOT / "traces"


def symbols(library):
    listed = run("nm", "--dynamic", "--defined-only", LIBRARIES / library).stdout.splitlines()
    return [line.split()[-1] for line in listed if " A " not in line and "_private_" not in line]


def constants(header):
    """The enumerators of a public header, whose numbers are also in traces."""
    found = re.findall(
        r"^ +(STEPTRACE_\w+) = ([^,/\n]+)", (ROOT / "include" / header).read_text(), re.MULTILINE
    )
    return [f"{name}={number.replace(' ', '')}" for name, number in found]


def describe_function(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        kind = place if each.kind == each.POSITIONAL_OR_KEYWORD else each.kind.name.lower()
        yield f"{name}({kind}:{each.name}{'' if each.default is each.empty else f'={each.default!r}'})"


def python_names(_):
    for name in package.__all__:
        yield from describe_function(name, getattr(package, name))
    yield from describe_function("reader.load", reader.load)
    yield reader.Error.__name__
    for name, method in inspect.getmembers(reader.Run, inspect.isfunction):
        yield from () if name.startswith("_") else describe_function(f"Run.{name}", method)
    for record in reader.Step, reader.Value, reader.Event:
        yield from (f"{record.__name__}.{field.name}" for field in dataclasses.fields(record))


def flags(command):
    """Those that its help or its promise names and that it takes, with = if they take a value."""
    named = steptrace(command, "--help").stdout + " ".join(promised()[f"flags {command}"])
    for flag in sorted(set(re.findall(r"(?<![\w-])(?:--[a-z][a-z-]+|-o)\b", named)) - {"--help"}):
        said = steptrace(command, flag, "--never-a-flag").stderr
        if f"unknown option {flag}" not in said:
            yield flag if "unknown option --never-a-flag" in said else f"{flag}="


def types_of(node):
    own = node.get("type", [])
    own = {own} if isinstance(own, str) else set(own)
    own |= {node["$ref"].rpartition("/")[2]} if "$ref" in node else set()
    return own.union(*map(types_of, node.get("anyOf", [])))


def describe_node(path, node):
    yield from (f"{path}={value}" for value in node.get("enum", []))
    for name, member in node.get("properties", {}).items():
        inner = f"{path}.{name}".lstrip(".")
        yield f"{inner}{'' if name in node.get('required', []) else '?'}:{'|'.join(sorted(types_of(member)))}"
        yield from describe_node(inner, member)
    if "items" in node:
        yield f"{path}[]:{'|'.join(sorted(types_of(node['items'])))}"
        yield from describe_node(f"{path}[]", node["items"])
    for other in node.get("anyOf", []):
        yield from describe_node(path, other)


def fields(name):
    """Of the schema, against which support.report checks what every test is given."""
    node = SCHEMA["$defs"][name]
    return [*(f":{each}" for each in sorted(types_of(node))), *describe_node("", node)]


LISTERS = {"symbols": symbols, "constants": constants, "python": python_names, "flags": flags, "json": fields}


@functools.cache
def promised():
    groups = collections.defaultdict(list)
    for heading, words in re.findall(r"^# (.+)\n((?:(?!# ).*\n)*)", PATH.read_text(), re.MULTILINE):
        groups[heading] = words.split()
    return groups


def present(heading):
    kind, name = heading.split()
    return list(dict.fromkeys(LISTERS[kind](name)))


@pytest.mark.parametrize("heading", list(promised()))
def test_nothing_is_removed_or_changed(heading):
    if heading.endswith("probe.so") and not (LIBRARIES / "libsteptrace_probe.so").exists():
        pytest.skip("this build has no CUDA path")
    assert promised()[heading]
    assert set(promised()[heading]) - set(present(heading)) == set()


def test_nothing_internal_is_exported():
    assert all(name.startswith("steptrace_") for name in symbols("libsteptrace.so"))
    for library in LIBRARIES.glob("libsteptrace_*.so"):
        assert not [name for name in symbols(library.name) if name.startswith(("st_", "XXH", "backtrace"))]


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("--version", 0),
        ("show overflow", 0),
        ("diff native baseline", 0),
        ("diff native overflow", 1),
        ("verify native/run.h5", 1),
        ("diff native killed", 125),
        ("show nowhere", 2),
        ("show --frobnicate", 2),
        ("record -o {}/run -- true", 0),
        ("record -o {}/run -- false", 1),
        ("record -o {}/run -- sh -c exit\t7", 7),
        ("record -o {}/run -- sh -c kill\t-TERM\t$$", 143),
        ("record -o {}/run -- ./pack.h5", 126),
        ("record -o {}/run -- ./nowhere", 127),
    ],
)
def test_exit_status(tmp_path, words, status):
    assert steptrace(*(word.format(tmp_path) for word in words.split(" ")), cwd=TRACES).returncode == status


if __name__ == "__main__":
    commands = re.findall(r"^  (\w+)  +\S", steptrace("--help").stdout, re.MULTILINE)
    for heading in (
        *(f"symbols {path.name}" for path in sorted(LIBRARIES.glob("libsteptrace*.so"))),
        *(f"constants {path.name}" for path in sorted(ROOT.glob("include/*.h"))),
        "python steptrace",
        *(f"flags {command}" for command in commands),
        *(f"json {name}" for name in SCHEMA["$defs"]),
    ):
        words = textwrap.fill(" ".join(present(heading)), 110, break_long_words=False, break_on_hyphens=False)
        print(f"# {heading}\n{words}\n" if words else "", end="")
