"""Stops in pdb before an event, and keeps ranks from timing out while one of them is held up."""

import builtins
import contextlib
import ctypes
import datetime
import functools
import os
import pdb
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from . import _core, _native, _sites
from ._native import Phase

_LONG_ENOUGH = datetime.timedelta(days=20)  # in milliseconds it still fits 32 bits
_Handler = ctypes.CFUNCTYPE(None, ctypes.POINTER(_native.SiteStruct))
_handlers: list[object] = []


def on_breakpoint(reached: Callable[[_native.SiteStruct], None]) -> None:
    """`reached` is called as the event that the command chose begins."""
    _handlers.append(_Handler(lambda site: reached(site.contents)))
    _native._bind("use_breakpoint", None, _Handler)(_handlers[-1])


class _Debugger(pdb.Pdb):
    """The adapter follows lines through sys.settrace too, so pdb has that only while the user steps."""

    def __init__(self, frame: FrameType) -> None:
        super().__init__(skip=["steptrace", "steptrace.*"])
        self._tracer = sys.gettrace()
        self._local_tracers = [(each, each.f_trace) for each in _sites.stack(frame)]
        self._is_stepping = True

    def stop_in(self, frame: FrameType) -> None:
        sys.settrace(None)
        self.reset()
        self.botframe = self._local_tracers[-1][0]
        self.interaction(frame, None)
        if self._is_stepping:
            for each, _ in self._local_tracers:
                each.f_trace = self.trace_dispatch
            sys.settrace(self.trace_dispatch)

    def set_continue(self) -> None:
        super().set_continue()
        if not self.breaks:
            self._is_stepping = False
            for each, tracer in self._local_tracers:
                each.f_trace = tracer
            sys.settrace(self._tracer)

    def set_quit(self) -> None:
        """An exception would count as the job's failure."""
        sys.stdout.flush()
        os._exit(0)


def _user_frame() -> FrameType:
    """On a GPU, backward operators run on a thread that has none of the user's frames."""
    own = list(_sites.stack(sys._getframe()))
    main = _sites.stack(sys._current_frames().get(threading.main_thread().ident or 0))
    users = (each for each in (*own, *main) if _sites.is_user_file(each.f_code.co_filename))
    outside = (each for each in own if not _sites.is_plumbing(each.f_code.co_filename))
    return next(users, None) or next(outside, own[-1])


def _operands() -> dict[str, Any]:
    for frame in _sites.stack(sys._getframe()):
        if frame.f_code.co_qualname == "Events._before":
            return {argument.name: value for argument, value in _core.read_locals(frame)["bound"]}
    return {}


def _stop(site: _native.SiteStruct) -> None:
    name, file, code = ((each or b"").decode(errors="replace") for each in (site.name, site.file, site.code))
    number, phase = os.environ["STEPTRACE_BREAKPOINT"], Phase(site.phase)
    lines = [
        f"steptrace: stopped before event {number} of step {_native.step()}: {name}, {phase.name.lower()}"
    ]
    if phase is Phase.BACKWARD:
        lines.append(f"  its forward line is {file}:{site.line}   {code}")
    if operands := _operands():
        vars(builtins)["operands"] = operands
        lines.append(f"  `operands` holds its arguments: {', '.join(operands)}")
    # The job may have sent its streams to a log file.
    with contextlib.redirect_stdout(sys.__stdout__):
        print(*("".join(c if c.isprintable() else "?" for c in line) for line in lines), sep="\n")
        frame = _user_frame()
        _Debugger(frame).stop_in(frame)


def _without_timeout(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        args = tuple(_LONG_ENOUGH if isinstance(each, datetime.timedelta) else each for each in args)
        return original(*args, **kwargs | ({"timeout": _LONG_ENOUGH} if "timeout" in kwargs else {}))

    return call


def install() -> None:
    if torch.distributed.is_available():
        c10d = torch.distributed.distributed_c10d
        store = torch._C._distributed_c10d.Store
        for owner, name in (
            (c10d, "rendezvous"),
            (c10d, "_new_process_group_helper"),
            (store, "set_timeout"),
        ):
            setattr(owner, name, _without_timeout(getattr(owner, name)))
    if "STEPTRACE_PDB" in os.environ:
        on_breakpoint(_stop)
