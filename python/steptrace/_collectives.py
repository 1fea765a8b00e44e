"""Logs every call of torch.distributed, also those that its C++ makes, from inside the dispatcher."""

import atexit
import ctypes
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from . import _in_flight, _memory, _native, _sites
from ._completions import Completions, test_for
from ._entry import Entry, describe, site_struct
from ._exchanges import Exchanges
from ._forms import FORMS, Call, Form, spell, work_of
from ._guard import guarded, hide_from_compiler
from ._native import Phase

_KEYS = torch._C.DispatchKey
_kept: list[object] = []  # for as long as the process lives


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.event: Entry | None = None  # of the operator that is running
        self.tickets: list[int] = []  # of the calls that it made
        self.coalesced: list[_Issued] | None = None


own = _PerThread()


class _Group(NamedTuple):
    handle: int
    backend: str


class _Issued(NamedTuple):
    ticket: int
    group: _Group
    peer: tuple[int, ...]  # empty for a collective
    written: list[torch.Tensor]


def _declare(group: Any, device: torch.device, worlds: int) -> _Group:
    """A group's backends do not order their calls with each other's, so each counts as a group."""
    try:
        ranks, backend = dist.get_process_group_ranks(group), group._get_backend(device).name()
    except (KeyError, ValueError, RuntimeError):  # torch.distributed did not make it, so it has no name
        return _Group(-1, "")
    name = group.group_name + (f"@{min(ranks)}" if min(ranks) else "")
    name += f"~{worlds}" if worlds > 1 else ""
    name += "" if device.type == "cpu" else f":{device.type}"
    handle = _native.group(_native.encode(name), group.rank(), len(ranks), spell(ranks).encode())
    return _Group(handle, "nccl" if backend.startswith("nccl") else backend)


class Traffic:
    def __init__(self, rank: Any) -> None:
        self._rank = rank
        self._groups: dict[tuple[str, int, str], _Group] = {}
        self._completions = Completions()
        self._worlds = 0
        self.exchanges: Exchanges | None = None  # in a replay that gathers, or that runs alone

    def begin_world(self, given: dict[str, Any]) -> None:
        """Groups are then numbered from 0 again."""
        self._worlds += 1
        self._groups.clear()
        _attach_as(self._rank, given)

    def finish(self) -> None:
        self._completions.finish()

    def after_fork(self) -> None:
        _kept.append(self._completions)  # a child must not destroy the parent's work
        self._completions = Completions()

    def _place(self) -> tuple[_sites.Site, Phase]:
        site = _sites.site_of(sys._getframe())
        if not site.file:  # autograd's own thread
            site = _sites.site_of(sys._current_frames().get(self._rank.thread))
        return site, Phase.BACKWARD if torch._C._current_graph_task_id() != -1 else self._rank._phase()

    @guarded
    def issue(self, form: Form, parameters: Sequence[str], args: Sequence[Any]) -> _Issued | None:
        call = Call(form, parameters, args)
        if call.sample is None or call.sample.is_meta or not self._rank.attach():
            return None
        device = call.sample.device
        is_captured = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        key = call.group.group_name, call.group.size(), device.type
        group = self._groups.get(key) or self._groups.setdefault(
            key, _declare(call.group, device, self._worlds)
        )
        tag = 0 if group.backend == "nccl" else call.tag  # which ignores tags
        peer = (form.direction, call.peer, tag) if form.direction else ()
        if not is_captured:  # a query would break the capture
            self._completions.poll((group, peer))
        dtype = call.dtype()
        described = _native.CollectiveStruct(
            ctypes.sizeof(_native.CollectiveStruct),
            *(form.direction, group.handle, call.peer, tag, call.count()),
            None if dtype is None else _memory.dtype_name(dtype),
            call.reduction(),
            _native.UNOBSERVED * is_captured | _native.BATCHED * (own.coalesced is not None),
        )
        site = site_struct(*self._place(), self._rank.points.micro_batch, name=form.name)
        ticket = _native.issue(site, described, own.event and own.event.handle)
        if ticket >= 0 and own.event is not None:
            own.tickets.append(ticket)
        # gloo's reduce-scatter fills its output inside wait(), and never says that it has completed.
        if ticket < 0 or is_captured or (group.backend, form.name) == ("gloo", "reduce_scatter"):
            return None
        return _Issued(ticket, group, peer, call.received() if group.backend == "gloo" else [])

    @guarded
    def follow(self, issued: _Issued, result: Any) -> None:
        work = work_of(result)
        if work is not None and issued.written:
            _in_flight.add(work, issued.written)
        if own.coalesced is not None:
            own.coalesced.append(issued)
        elif test := test_for(issued.group.backend, work, bool(issued.peer)):
            self._completions.add((issued.group, issued.peer), issued.ticket, test, issued.group.backend)

    def _exchange(self, call: Call, communicate: Callable[[], Any]) -> Any:
        exchanges = None if call.sample is not None and call.sample.is_meta else self.exchanges
        exchange = exchanges and exchanges.begin(call, *self._place())
        return exchanges.run(exchange, communicate) if exchanges and exchange else communicate()

    def kernel(self, operator: Any, form: Form) -> Callable[..., Any]:
        parameters = [each.name for each in operator._schema.arguments]
        results = len(operator._schema.returns)

        def run(keys: Any, *args: Any, **kwargs: Any) -> Any:
            issued = None if self._rank.thread is None else self.issue(form, parameters, args)
            below = keys.remove(_KEYS.BackendSelect)
            try:
                if self.exchanges is None:
                    result = operator.redispatch(below, *args, **kwargs)
                else:
                    communicate = functools.partial(operator.redispatch, below, *args, **kwargs)
                    result = self._exchange(Call(form, parameters, args, results), communicate)
            except Exception as error:
                if issued is not None:
                    _native.complete(issued.ticket, None, _native.encode(describe(error)))
                raise
            if issued is not None:
                self.follow(issued, result)
            return result

        hide_from_compiler(run, callees_too=True)
        return run


def _follow_coalescing(traffic: Traffic) -> None:
    """NCCL starts a batch of calls at its end, and has one work for them all."""
    start, end = dist.ProcessGroup._start_coalescing, dist.ProcessGroup._end_coalescing

    def _start_coalescing(*args: Any, **kwargs: Any) -> None:
        begin = functools.partial(start, *args, **kwargs)
        begin() if traffic.exchanges is None else traffic.exchanges.start_batch(begin)
        own.coalesced = []

    def _end_coalescing(*args: Any, **kwargs: Any) -> Any:
        calls, own.coalesced = own.coalesced or [], None
        finish = functools.partial(end, *args, **kwargs)
        work = finish() if traffic.exchanges is None else traffic.exchanges.end_batch(finish)
        for issued in calls:
            traffic.follow(issued, work)
        return work

    for wrapper in (_start_coalescing, _end_coalescing):
        hide_from_compiler(wrapper, callees_too=True)
        setattr(dist.ProcessGroup, wrapper.__name__, wrapper)


@guarded
def _attach_as(rank: Any, given: dict[str, Any]) -> None:
    """A process that multiprocessing started is told its rank by an argument alone."""
    told = {"RANK": given.get("rank", -1), "WORLD_SIZE": given.get("world_size", -1)}
    lent = {name: str(number) for name, number in told.items() if name not in os.environ and number >= 0}
    os.environ.update(lent)
    try:
        rank.attach()
    finally:
        for name in lent:
            del os.environ[name]


def _attach_with_the_world(traffic: Traffic) -> None:
    """A rank that hangs or dies before its first collective is then in the trace too."""
    original = dist.init_process_group
    parameters = list(inspect.signature(original).parameters)

    @functools.wraps(original)
    def init_process_group(*args: Any, **kwargs: Any) -> None:
        traffic.begin_world(dict(zip(parameters, args, strict=False)) | kwargs)
        original(*args, **kwargs)

    for home in (dist, dist.distributed_c10d, dist.device_mesh):
        setattr(home, init_process_group.__name__, init_process_group)


def install(rank: Any) -> Traffic | None:
    """No other dispatch key sees functional collectives, and overriding the backends' kernels deadlocks."""
    if not dist.is_available():
        return None
    traffic = Traffic(rank)
    library = torch.library.Library("c10d", "IMPL")
    _kept.append(library)
    for name, form in FORMS.items():
        if packet := getattr(torch.ops.c10d, name, None):
            kernel = traffic.kernel(packet.default, form)
            library.impl(name, kernel, "BackendSelect", with_keyset=True)
    _follow_coalescing(traffic)
    _attach_with_the_world(traffic)
    atexit.register(traffic.finish)
    os.register_at_fork(after_in_child=traffic.after_fork)
    return traffic
