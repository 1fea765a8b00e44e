"""Where an event happens: its line, module, phase and micro-batch."""

import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch

from . import _native, _sites
from ._entry import site_struct
from ._guard import guarded
from ._native import Phase
from ._points import Points
from ._sites import Site

_ENGINE = torch.autograd.graph._engine_run_backward.__code__
_next_node_number = torch._C._autograd._get_sequence_nr
_BACKWARD, _UPDATE = Phase.BACKWARD, Phase.UPDATE
_LOCATED = [
    getattr(_native.SiteStruct, name) for name in ("phase", "micro_batch", "line", "module", "file", "code")
]


@functools.lru_cache(1 << 14)
def _in_module(site: Site, module: str) -> Site:
    return site._replace(module=module)


class _PerThread(threading.local):
    """Each thread numbers the autograd nodes that it makes by itself."""

    def __init__(self) -> None:
        self.forward_sites: dict[int, Site] = {}
        self.last_node = _next_node_number() - 1
        self.located: object = None  # keeps the strings alive that the library was last given


class Places:
    def __init__(self, points: Points, phase: Callable[[], Phase], module_call: CodeType) -> None:
        self._points = points
        self._phase = phase
        self._module_call = module_call
        self._own = _PerThread()
        self._training_sites = self._own.forward_sites
        self.locator = _native.Locator(self._locate)

    def moment(self) -> tuple[Phase, int]:
        phase = _BACKWARD if torch._C._current_graph_task_id() != -1 else self._phase()
        micro_batch = self._points.micro_batch
        return phase, micro_batch - 1 if micro_batch and phase is _UPDATE else micro_batch

    def site(self) -> Site:
        """A backward operator gets its forward line, unless the user's own backward code runs it."""
        node = torch._C._current_autograd_node()
        own = self._own
        user: FrameType | None = None
        module = None
        made_in = self._training_sites  # on a GPU, autograd's own thread runs the training thread's nodes
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and (user is None or module is None):
            code = frame.f_code
            if code is _ENGINE:
                made_in = own.forward_sites
                break
            if code is self._module_call and module is None:
                module = self._points.roots.module_name(frame.f_locals["module"])
            elif user is None and _sites.is_user_file(code.co_filename):
                user = frame
            frame = frame.f_back
        site = made_in.get(node._sequence_nr()) if node is not None and user is None else None
        site = site or _in_module(_sites.site_of(user or sys._getframe()), module or "")
        newest = _next_node_number() - 1
        if node is None or torch.is_grad_enabled() or user is not None:
            for number in range(max(own.last_node + 1, newest - 16), newest + 1):
                own.forward_sites[number] = site
        own.last_node = newest
        return site

    @guarded
    def note_view(self) -> None:
        if _next_node_number() - 1 != self._own.last_node:
            self.site()

    @guarded
    def _locate(self, wanted: Any) -> None:
        """Places a launch that is outside any operator."""
        found = self._own.located = site_struct(self.site(), *self.moment())
        to, source = ctypes.addressof(wanted.contents), ctypes.addressof(found)
        for field in _LOCATED:
            ctypes.memmove(to + field.offset, source + field.offset, field.size)

    def report_line(self, frame: FrameType | None) -> None:
        _native.line(site_struct(_sites.site_of(frame), *self.moment()))
