"""Changing the value stack of a running frame, whose layout depends on the version of CPython."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

# Offsets in PyFrameObject and _PyInterpreterFrame, which are the same from 3.11 to 3.13.
_KNOWN_LAYOUT = sys.version_info < (3, 14) and object.__basicsize__ == 16
_INTERPRETER_FRAME, _STACK_TOP, _LOCALS_AND_STACK = 24, 64, 72


def wrap_iterators(frame: FrameType, wrappers: Sequence[Callable[[Iterator[Any]], Iterator[Any]]]) -> None:
    """Replaces the iterators of the for loops that a frame is in, outermost first.

    They live on the frame's value stack, which has no API. Only a replay does this, and only from a
    line event, when the interpreter has stored the stack's height.
    """
    if not _KNOWN_LAYOUT:
        return
    code = frame.f_code
    inner = ctypes.c_size_t.from_address(id(frame) + _INTERPRETER_FRAME).value
    bottom = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
    top = ctypes.c_int.from_address(inner + _STACK_TOP).value
    pending = list(wrappers)
    for index in range(bottom, min(top, bottom + code.co_stacksize)):
        slot = ctypes.c_size_t.from_address(inner + _LOCALS_AND_STACK + 8 * index)
        held = ctypes.cast(slot.value, ctypes.py_object).value if slot.value else None
        if pending and hasattr(type(held), "__next__"):
            wrapper = pending.pop(0)(held)  # type: ignore[arg-type]
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(wrapper))
            slot.value = id(wrapper)
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(held))
