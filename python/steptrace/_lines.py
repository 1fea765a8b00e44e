"""Callbacks before the lines of chosen functions, and on request of all the user's code."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from . import _sites, _trail
from ._roots import Roots

Callback = Callable[[FrameType], None]


class Lines:
    """Uses sys.monitoring where it exists. Python 3.11 has only sys.settrace, which slows every call
    down, so it is paused inside the model, the optimizer and the data loader."""

    def __init__(self, on_watched_line: Callback) -> None:
        self._on_watched_line = on_watched_line
        self._on_user_line: Callable[[FrameType | None], None] | None = None
        self._traced: set[int] = set()
        self._trail: _trail.Trail | None = None
        self._tool: int | None = None
        self._tracer = self._on_call

    def watch(self, frame: FrameType) -> None:
        """The frame's code must be kept alive by the caller."""
        if sys.version_info >= (3, 12):
            if self._tool is None:
                self._tool = next(tool for tool in (4, 3, 5, 2) if sys.monitoring.get_tool(tool) is None)
                sys.monitoring.use_tool_id(self._tool, "steptrace")
                sys.monitoring.register_callback(
                    self._tool, sys.monitoring.events.LINE, self._on_monitored_line
                )
            sys.monitoring.set_local_events(self._tool, frame.f_code, sys.monitoring.events.LINE)
        elif sys.gettrace() in (None, self._tracer):  # else a debugger or a coverage tool has it
            self._traced.add(id(frame.f_code))
            frame.f_trace = self._on_event

    def watch_user_code(self, callback: Callable[[FrameType | None], None] | None) -> None:
        """`callback` gets the frame that runs next."""
        self._on_user_line = callback
        if callback is not None:
            self._trace_running_frames()

    def _trace_running_frames(self) -> None:
        for frame in _sites.stack(sys._getframe()):
            frame.f_trace = self._on_call(frame, "call", None)
        self.resume()

    def leave_trail(self, wanted: bool, roots: Roots) -> None:
        if not wanted:
            self._trail = None
        elif self._trail is None:
            self._trail = _trail.Trail(roots)
            self._trace_running_frames()

    def pause(self) -> None:
        if self._on_user_line is None and self._trail is None and sys.gettrace() is self._tracer:
            sys.settrace(None)

    def resume(self) -> None:
        if (self._traced or self._on_user_line or self._trail) and sys.gettrace() is None:
            sys.settrace(self._tracer)

    def stop(self) -> None:
        self._traced.clear()
        self._on_user_line = self._trail = None
        self.pause()

    def _on_monitored_line(self, code: CodeType, line: int) -> None:
        self._on_watched_line(sys._getframe(1))

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if id(code) in self._traced or (self._on_user_line and _sites.is_user_file(code.co_filename)):
            return self._on_event
        return self._on_event if self._trail and _trail.follows(code.co_filename) else None

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._on_user_line is not None and _sites.is_user_file(frame.f_code.co_filename):
            self._on_user_line(frame.f_back if event == "return" else frame)
        if event == "line" and id(frame.f_code) in self._traced:
            self._on_watched_line(frame)
        if self._trail and event in ("line", "exception") and _trail.follows(frame.f_code.co_filename):
            _, error, passed = argument if event == "exception" else (None, None, None)
            self._trail.log(frame, error, passed)
        return self._on_event
