"""When a step ends, and which loops are the training loops."""

import sys
from types import FrameType

import torch

from . import _core, _loops, _sites
from ._lines import Lines
from ._loops import Loop
from ._roots import Roots


def _parameter_ids(optimizer: torch.optim.Optimizer) -> set[int]:
    return {id(each) for group in optimizer.param_groups for each in group["params"]}


class Boundaries:
    """A step ends when every optimizer has had its turn. If one sits an iteration out, the step ends
    at the top of the loop instead, so that steps still count iterations."""

    def __init__(self, roots: Roots, lines: Lines, loop_code: set[int]) -> None:
        self.explicit = False  # the job calls steptrace.step()
        self.boundary: Loop | None = None  # the loop at whose next top this step's snapshot belongs
        self.loop_names: set[str] = set()
        self._roots = roots
        self._lines = lines
        self._loop_code = loop_code
        self._tops: dict[tuple[int, int], Loop] = {}
        self._innermost: Loop | None = None
        self._stepped: set[int] = set()
        self._backward: dict[int, tuple[int, int]] = {}  # the stack's positions, which keep no frame alive
        self._searched: object = None  # the positions for which the loops are known

    def loop_starting_at(self, frame: FrameType) -> Loop | None:
        return self._tops.get((id(frame.f_code), frame.f_lasti))

    def note_backward(self) -> None:
        self._backward = _core.positions(sys._getframe(3))

    def find_loops(self) -> None:
        """Training loops are those around both this update and the last backward pass."""
        now = _core.positions(sys._getframe(3))
        positions = list(now.values()), list(map(self._backward.get, now)), not self._backward
        if positions != self._searched:
            self._searched = positions
            self._search()

    def _search(self) -> None:
        self._innermost = None
        for frame in _sites.stack(sys._getframe()):
            code = frame.f_code
            _, other_line = self._backward.get(id(frame), (None, None))
            if other_line is None and (self._backward or not _sites.is_user_file(code.co_filename)):
                continue
            for loop in reversed(_loops.around(code, frame.f_lineno)):
                if loop.top < 0 or (other_line is not None and other_line not in loop.lines):
                    continue
                self._innermost = self._innermost or loop
                if (id(code), loop.top) not in self._tops:
                    self._tops[id(code), loop.top] = loop
                    self._loop_code.add(id(code))
                    self.loop_names.add(loop.name)
                    self._lines.watch(frame)

    def note_update(self, optimizers: tuple[object, ...]) -> None:
        if not self.explicit:
            self._stepped.update(map(id, optimizers))
            self.find_loops()

    def has_stepped(self, optimizer: object = None) -> bool:
        return bool(self._stepped) if optimizer is None else id(optimizer) in self._stepped

    def is_complete(self) -> bool:
        """An optimizer that shares parameters with one that has stepped is a wrapper, or was replaced."""
        optimizers = [each for _, each in self._roots.optimizers.items()]
        waiting = [each for each in optimizers if id(each) not in self._stepped]
        if not self._stepped or not waiting:
            return bool(self._stepped)
        updated = set().union(*(_parameter_ids(each) for each in optimizers if id(each) in self._stepped))
        return not any(updated.isdisjoint(_parameter_ids(each)) for each in waiting)

    def begin_step(self) -> None:
        self._stepped.clear()
        self._backward = {}
        self.boundary = self._innermost
