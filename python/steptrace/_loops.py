"""The source loops around a running line."""

import ast
import linecache
import warnings
from functools import cache
from types import CodeType
from typing import NamedTuple


class Loop(NamedTuple):
    name: str  # the function and the loop's number in it, which survives most edits
    lines: range  # the header and the body
    top: int  # the offset of the body's first instruction
    target: ast.expr | None  # None for a while loop
    targets: frozenset[str]


_by_code: dict[int, tuple[CodeType, list[Loop]]] = {}


@cache
def _statements(path: str) -> list[ast.For | ast.While]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):
        return []
    return sorted(
        (node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While)), key=lambda n: n.lineno
    )


def _find(code: CodeType) -> list[Loop]:
    starts = [(start, line) for start, _, line in code.co_lines() if line is not None]
    own_lines = {line for _, line in starts}
    loops: list[Loop] = []
    for node in _statements(code.co_filename):
        if node.lineno not in own_lines:
            continue
        first, end = node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1
        header = node.iter if isinstance(node, ast.For) else node.test
        # A body on its header's line has no line event of its own.
        offsets = [
            start for start, line in starts if first <= line < end and first > (header.end_lineno or 0)
        ]
        target = node.target if isinstance(node, ast.For) else None
        names = (
            frozenset(each.id for each in ast.walk(target) if isinstance(each, ast.Name)) if target else None
        )
        name = f"{code.co_qualname}:{len(loops)}"
        loops.append(
            Loop(name, range(node.lineno, end), min(offsets, default=-1), target, names or frozenset())
        )
    return loops


def around(code: CodeType, line: int) -> list[Loop]:
    """Outermost first."""
    known = _by_code.get(id(code))
    if known is None:
        known = _by_code[id(code)] = (code, _find(code))
    return [loop for loop in known[1] if line in loop.lines]


def placeholder(target: ast.expr | None) -> object:
    """Something that can be unpacked into a for loop's target."""
    if isinstance(target, ast.Tuple | ast.List):
        return [placeholder(each) for each in target.elts if not isinstance(each, ast.Starred)]
    return None
