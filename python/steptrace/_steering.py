"""After a jump, the loops that were already running are at the wrong place in their iterables."""

from collections.abc import Iterator
from functools import partial
from types import FrameType
from typing import Any

from . import _frames, _loops, _native
from ._native import Kind


class _Steered:
    """Ends a for loop where the recording does. Its targets are restored at the top of its body."""

    def __init__(self, loop: _loops.Loop, stale: Iterator[Any]) -> None:
        self._name = _native.encode(loop.name)
        self._stale = stale
        self._last = _loops.placeholder(loop.target)

    def __iter__(self) -> "_Steered":
        return self

    def __next__(self) -> Any:
        if _native.is_next(Kind.TOP, self._name):
            self._last = next(self._stale, self._last)
            return self._last
        if any(_native.is_next(kind, None) for kind in (Kind.TOP, Kind.FAILURE, Kind.EXIT)):
            raise StopIteration
        return next(self._stale)


def steer(frame: FrameType, watched: set[str]) -> None:
    """Call it from a line event of the frame."""
    loops = (loop for loop in _loops.around(frame.f_code, frame.f_lineno) if loop.target is not None)
    _frames.wrap_iterators(
        frame, [partial(_Steered, loop) if loop.name in watched else iter for loop in loops]
    )
