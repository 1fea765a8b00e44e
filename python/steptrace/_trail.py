"""Logs the lines that run, with the values that their conditions test, so that two paths can be compared."""

import json
import os
import re
import traceback
from collections import deque
from functools import cache
from types import FrameType, TracebackType

from torch.nn import Module

from . import _lengths, _native, _objects, _sites
from ._entry import Entry, Value
from ._guard import guarded
from ._native import Kind, Role
from ._roots import Roots
from ._state import State

_CONDITION = re.compile(r"\b(if|elif|while|for|and|or|assert)\b")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*")
_MOST_LINES = 2_000_000
_UNKNOWN = object()


@cache
def follows(path: str) -> bool:
    """Libraries such as transformers hold branches too."""
    return _sites.is_user_file(path) or ("-packages/" in path and "/torch/" not in path)


@cache
def _tested_names(code: str) -> list[str]:
    return list(dict.fromkeys(_NAME.findall(code.partition("#")[0]))) if _CONDITION.search(code) else []


def _look_up(frame: FrameType, path: str) -> object:
    """No property of the job's runs."""
    first, *attributes = path.split(".")
    value = frame.f_locals.get(first, frame.f_globals.get(first, _UNKNOWN))
    for attribute in attributes:
        members = _objects.members(value)
        mangled = (
            each for name, each in members.items() if attribute[:2] == "__" and name.endswith(attribute)
        )
        value = members.get(attribute, next(mangled, _UNKNOWN))
    return value


def _tested_values(frame: FrameType, code: str) -> str:
    values = {}
    for name in _tested_names(code):
        value = _look_up(frame, name)
        if type(value) in _objects.NUMBERS:
            values[name] = repr(value)
        elif type(value) in (list, tuple, dict, set, deque):
            values[f"len({name})"] = repr(len(value))  # type: ignore[arg-type]
    return json.dumps(values) if values else ""


class _Container:
    """The one that bisect asks about, under the name that the records give it."""

    def __init__(self, name: str, roots: Roots) -> None:
        self._name, self._roots = name, roots
        self._step = -1
        self._modules: dict[str, Module] = {}
        self._engines: list[tuple[str, object]] = []

    def observe(self) -> list[Value]:
        if self._step != _native.step():
            self._step, state = _native.step(), State(self._roots)
            self._modules = {name: each for name, each in state.modules if self._name.startswith(f"{name}.")}
            self._engines = state.engines
        length = _lengths.measure(list(self._modules), self._modules.values(), self._engines).get(self._name)
        return [] if length is None else [Value("length", Role.LENGTHS, str(length))]


class Trail:
    """An entry's micro-batch is its frame's depth. It has a name, the function's, outside the user's code."""

    def __init__(self, roots: Roots) -> None:
        self._lines = 0
        name = os.environ.get("STEPTRACE_TRAIL_CONTAINER")
        self._container = _Container(name, roots) if name else None

    @guarded
    def log(self, frame: FrameType, error: BaseException | None, passed: TracebackType | None) -> None:
        """An exception is logged in the first followed frame that it passes."""
        self._lines += 1
        is_old = passed is not None and any(
            follows(inner.f_code.co_filename) for inner, _ in traceback.walk_tb(passed.tb_next)
        )
        if self._lines > _MOST_LINES or is_old or isinstance(error, StopIteration | GeneratorExit):
            return
        code = frame.f_code
        site = _sites.site_at(code.co_filename, frame.f_lineno or 0)
        name = "" if _sites.is_user_file(code.co_filename) else code.co_qualname
        depth = sum(1 for _ in _sites.stack(frame))
        entry = Entry(Kind.TRAIL, name, site, micro_batch=depth, detail=_tested_values(frame, site.code))
        if self._container is not None:
            entry.add(self._container.observe())
        entry.commit(0 if error is None else _native.FAILED, error)
