"""One process of the job: turns what the hooks see into points, steps and events."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, ParamSpec, TypeVar

import torch

from . import _device, _memory, _native, _settings, _sites, _steering
from ._boundaries import Boundaries
from ._caller import make_locator
from ._entry import Entry
from ._events import Events
from ._guard import guarded
from ._host import HostWatch
from ._lines import Lines
from ._loops import Loop
from ._native import Kind, Phase
from ._points import Points
from ._tree import first_parameter

_LAUNCHER_ERRORS = (
    "ChildFailedError",
    "ProcessRaisedException",
    "ProcessExitedException",
    "CalledProcessError",
)
P = ParamSpec("P")
R = TypeVar("R")


class Rank:
    def __init__(self, mode: int, module_call: CodeType) -> None:
        self.replaying = mode == _native.REPLAY
        self.inside: Phase | None = None  # the model, backward pass, update or loader that is running
        self.thread: int | None = threading.get_ident()  # the one that trains; None once we have stopped
        self.points = Points(self.replaying)
        self.lines = Lines(self._on_watched_line)
        self.events: Events | None = None
        self.jumped = False
        self._boundaries = Boundaries(self.points.roots, self.lines, self.points.loop_code)
        self._module_call = module_call
        self._origin = self.points.randomness.observe()
        self._attached = self._started = self._described = False
        self._variables_due = self._has_backward = self._has_work = False
        self._stale_frames: set[int] = set()
        self._unscaled: tuple[int, _memory.Memory | None] = (0, None)

    def stop(self) -> None:
        self.thread = None
        self.lines.stop()
        self._follow_wishes(0)

    def after_fork(self) -> None:
        """The child of a rank is a worker. The child of anything else may yet become a rank."""
        if self._attached:
            self.stop()
        else:
            self.thread = threading.get_ident()

    def attach(self) -> bool:
        """Joins the trace. Launchers import torch too, so a recording waits for a sign of training."""
        if not self._attached and self.thread is not None:
            self._attached = True
            argv = [os.fsencode(each) for each in (sys.executable, *sys.orig_argv[1:])]
            is_worker = torch.utils.data.get_worker_info() is not None
            directory = os.fsencode(_sites.START_DIRECTORY)
            if is_worker or not _native.attach((ctypes.c_char_p * (len(argv) + 1))(*argv), directory):
                self.stop()
                return False
            self._locator = make_locator(self._phase)
            _native.use_locator(self._locator)
            self.points.origin(self._origin)
            self._follow_wishes(_native.wanted())
        return self.thread is not None

    def is_outermost(self) -> bool:
        return self.inside is None and threading.get_ident() == self.thread

    def is_training(self) -> bool:
        """False while the job starts up."""
        return self._started

    def may_take_over(self) -> bool:
        """A job may train on a thread of its own."""
        return not self._started and self.inside is None and self.thread is not None

    def _phase(self) -> Phase:
        if self.inside is not None:
            return self.inside
        return Phase.UPDATE if self._has_backward and not torch.is_grad_enabled() else Phase.FORWARD

    def _follow_wishes(self, wishes: int) -> None:
        if wishes & _native.WANT_EXIT:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            os._exit(0)
        if wishes & _native.WANT_EVENTS and self.events is None:
            _memory.storages.active = True
            self.events = Events(self.points, self._phase, self._module_call, self.replaying)
            self.events.install()
            _native.use_locator(self.events.places.locator)
            if wishes & _native.WANT_HOST_EVENTS:
                self.events.host = HostWatch(self.points)
            if wishes & (_native.WANT_HOST_EVENTS | _native.WANT_LINES):
                report = bool(wishes & _native.WANT_LINES)
                self.lines.watch_user_code(functools.partial(guarded(self.events.on_line), report=report))
        elif not wishes & _native.WANT_EVENTS and self.events is not None:
            _native.use_locator(self._locator)
            self.events.lift()
            self.events.muted = True
            self.events = None
            self.lines.watch_user_code(None)
            _memory.storages.active = False
        self.lines.leave_trail(bool(wishes & _native.WANT_TRAIL), self.points.roots)
        if not wishes and self.thread is not None:
            self.stop()

    def _pass(self, point: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """What a replay overwrites at a point is not the job's doing."""
        if self.events is None or self.events.host is None:
            return point(*args, **kwargs)
        with self.events.host.excusing():
            return point(*args, **kwargs)

    def _describe(self) -> None:
        self._described = True
        _settings.log_settings()

    def _end_step(self) -> None:
        self.lines.pause()
        if not self._described:
            self._describe()
        if self.events is not None:
            self.events.end_step()
        self._pass(self.points.update)
        self._boundaries.begin_step()
        self._started = self._variables_due = True
        self._has_backward = self._has_work = False
        if self.events is not None and self.events.host is not None:
            self.events.host.begin_step()
        self._follow_wishes(_native.wanted())
        self.lines.resume()

    def _on_watched_line(self, frame: FrameType) -> None:
        loop = self._boundaries.loop_starting_at(frame)
        if (loop is not None or id(frame) in self._stale_frames) and self.is_outermost():
            self._on_loop_line(frame, loop)

    @guarded
    def _on_loop_line(self, frame: FrameType, loop: Loop | None) -> None:
        if loop is not None:
            if self._boundaries.has_stepped():
                self._end_step()
            # A compiled function puts the dispatch keys back as it returns, which mutes a mode that
            # was installed inside it.
            if self.events is not None and self.events.lift():
                self.events.install()
            self._pass(self._top, frame, loop)
            self._variables_due = True
        if id(frame) in self._stale_frames:
            self._stale_frames.remove(id(frame))
            _steering.steer(frame, self._boundaries.loop_names)

    def _top(self, frame: FrameType, loop: Loop) -> None:
        is_boundary = loop is self._boundaries.boundary
        if is_boundary:
            self._boundaries.boundary = None
            self._snapshot(frame, loop.name, loop.targets)
        self.points.top(frame, loop, is_boundary)

    def _snapshot(self, frame: FrameType, name: str, targets: frozenset[str]) -> None:
        _memory.storages.active |= self.replaying  # the snapshot names the tensors that events then read
        self.points.snapshot(frame, name, targets)
        if not self.replaying:
            return
        wishes = _native.wanted()
        if wishes & _native.JUMPED and not self.jumped:
            self.jumped = True
            self._stale_frames = {
                id(each) for each in _sites.stack(frame) if id(each.f_code) in self.points.loop_code
            }
        self._follow_wishes(wishes)

    def _call(self, name: str, arguments: dict[str, Any]) -> None:
        if not self._started:
            self._started = self._variables_due = True
            self.thread = threading.get_ident()
            _settings.share_threads()
            self._snapshot(sys._getframe(), "", frozenset())
        self.points.call(name, arguments, self._variables_due)
        self._variables_due, self._has_backward, self._has_work = False, False, True

    @guarded
    def before_model(
        self, module: torch.nn.Module, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Any, Any] | None:
        """Returns the arguments to call it with, if they are to be replaced."""
        if torch._C._current_graph_task_id() != -1 or torch._C._get_tracing_state() is not None:
            return None
        _native.progress()
        name = self.points.roots.add(module)
        if name is None or not torch.is_grad_enabled():
            return None
        first = first_parameter(module)
        if first is None or not self.attach():
            return None
        _device.settle(first)
        arguments = dict(zip(map(str, range(len(args))), args, strict=True), **kwargs)
        self._pass(self._call, name, arguments)
        if not self.replaying:
            return None
        return [arguments[str(index)] for index in range(len(args))], {key: arguments[key] for key in kwargs}

    @guarded
    def note_scaled(self, scaled: torch.Tensor, loss: torch.Tensor) -> None:
        """A scaled loss may overflow as a matter of routine, so the record holds the loss itself."""
        local = _memory.local_part(loss)
        self._unscaled = (id(scaled), None if local is None else _memory.of_tensor(local.detach()))

    @guarded
    def before_backward(self, tensors: Any) -> None:
        (scaled, loss), self._unscaled = self._unscaled, (0, None)
        roots = tensors if isinstance(tensors, list | tuple) else [tensors]
        losses = [
            each if id(each) != scaled else loss
            for each in roots
            if isinstance(each, torch.Tensor) and (id(each) != scaled or loss is not None)
        ]
        if self.attach():
            self._boundaries.note_backward()
            self._pass(self.points.backward, losses, self.points.micro_batch)
            self._has_work = True

    @guarded
    def note_mean_loss(self, loss: Any) -> None:
        """A pipeline hands it to every stage after the update."""
        if isinstance(loss, torch.Tensor) and self.attach():
            self.points.backward([loss], max(0, self.points.micro_batch - 1))

    def after_backward(self) -> None:
        self.points.micro_batch += 1
        self._variables_due = self._has_backward = True

    @guarded
    def after_fetch(self, batch: Any, error: Exception | None, spare: Any) -> tuple[Any, Exception | None]:
        return self._pass(self.points.fetch, batch, error, spare) if self.attach() else (batch, error)

    @guarded
    def add_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self.points.roots.optimizers.add(optimizer)
        for group in optimizer.param_groups:
            for first in group["params"][:1]:
                _device.settle(first)
        self.attach()

    @guarded
    def before_update(self, optimizer: object) -> None:
        _native.await_snapshot(_device.stream())
        if self._boundaries.has_stepped(optimizer):  # a second turn, with no loop top seen in between
            self._end_step()

    @guarded
    def note_update(self, *optimizers: object) -> None:
        if self.attach():
            self._boundaries.note_update(optimizers)

    @guarded
    def end_step_if_complete(self) -> None:
        if self._boundaries.is_complete():
            self._end_step()

    @guarded
    def track(self, state: dict[str, object]) -> None:
        self.points.roots.tracked.update(state)
        self.attach()

    def take_inputs(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        arguments = {str(index): each for index, each in enumerate(values)}
        if (self.is_outermost() or self.may_take_over()) and self.attach():
            guarded(self._pass)(self._call, "steptrace.inputs", arguments)
        return tuple(arguments.values())

    @guarded
    def end_step_explicitly(self) -> None:
        if not self.attach():
            return
        # The first call may come just after an optimizer has ended the same step.
        just_ended = not self._boundaries.explicit and _native.step() == 1 and not self._has_work
        self._boundaries.explicit = True
        if not just_ended:
            self._boundaries.find_loops()
            self._end_step()

    @guarded
    def at_exit(self) -> None:
        error = getattr(sys, "last_value", None)
        worth_a_rank = error is not None and type(error).__name__ not in _LAUNCHER_ERRORS
        if not ((self._attached or worth_a_rank) and self.attach()):
            return
        if error is None and self._boundaries.has_stepped():
            self._end_step()
        if not self._described:
            self._describe()
        if error is not None:
            site = _sites.site_of_error(error)
            Entry(Kind.FAILURE, type(error).__name__, site, micro_batch=self.points.micro_batch).commit(
                0, error
            )
        Entry(Kind.EXIT).commit()
        self.stop()
