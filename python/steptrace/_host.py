"""Finds the lines on which host code changes a generator, a hyperparameter or a mode."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from . import _memory, _sites
from ._entry import Entry, Value
from ._native import GENERATOR, STORE, Kind, Role
from ._points import Points
from ._state import State

_MAX_LINES = 50_000  # in a step; past that, changes are looked for only at operators


def _content(value: Value) -> Any:
    return value.content.owner if isinstance(value.content, _memory.Memory) else value.content


class HostWatch:
    def __init__(self, points: Points) -> None:
        self._points = points
        self._known = self._observe()
        self._site = _sites.site_of(sys._getframe())
        self._lines = 0

    def _observe(self) -> dict[str, Value]:
        values = self._points.randomness.observe() + State(self._points.roots).observe_settings()
        return {value.name: value for value in values if isinstance(_content(value), str | bytes)}

    def forget_changes(self) -> None:
        """After an operator's own draw, or a restore."""
        self._known = self._observe()

    @contextlib.contextmanager
    def excusing(self) -> Iterator[None]:
        self.check()
        yield
        self.forget_changes()

    def check(self) -> None:
        """Whatever has changed, the line that was running did it."""
        before, self._known = self._known, self._observe()
        for name, value in self._known.items():
            old = before.get(name)
            # A generator that was only just found has not changed here.
            if (value.role is not Role.RNG) if old is None else _content(old) != _content(value):
                self._log(old, value)

    def _log(self, old: Value | None, new: Value) -> None:
        flags = GENERATOR if new.role is Role.RNG else STORE
        operands = [new._replace(role=Role.WRITE, flags=flags)]
        # Seeding does not depend on the state before it, and torch's draws are operators.
        is_seeding = new.role is Role.RNG and (new.name.startswith("torch") or "seed" in self._site.code)
        if old is not None and not is_seeding:
            operands.insert(0, old._replace(role=Role.READ, flags=flags))
        Entry(Kind.HOST, new.name, self._site, micro_batch=self._points.micro_batch).add(operands).commit()

    def on_line(self, frame: FrameType | None) -> None:
        self._lines += 1
        if self._lines < _MAX_LINES:
            self.check()
        self._site = _sites.site_of(frame)

    def begin_step(self) -> None:
        self._lines = 0
