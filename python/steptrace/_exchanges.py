"""What a replay that gathers payloads shares with one that runs alone: how a collective is named, and when it
counts as finished."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from . import _memory, _native
from ._entry import Entry, add_operand
from ._forms import Call
from ._guard import guarded, hide_from_compiler
from ._native import Kind, Phase, Role
from ._rebuild import Rebuilder
from ._recorded import Recorded
from ._sites import Site

Finish = Callable[[Exception | None], None]
_awaited: dict[int, tuple[Any, Finish]] = {}  # by the id of the work, which this keeps alive


class Instructions(NamedTuple):
    """From replay/alone.c."""

    mode: str
    rank: int
    keeper: int
    start: int
    restores: bool

    @staticmethod
    def read() -> "Instructions | None":
        recorded = Recorded.look_up(Kind.ALONE, "")
        return None if recorded is None else Instructions(**recorded.read_tree("instructions"))


class Exchange(NamedTuple):
    call: Call
    key: str  # the same in every replay of one plan
    site: Site
    phase: Phase
    micro_batch: int
    is_followed: bool  # the snapshot has been restored

    @property
    def result_key(self) -> str:
        return self.key + " result"

    def entry(self, key: str, detail: str = "") -> Entry:
        site = self.site._replace(module=key)
        return Entry(Kind.EXCHANGE, self.call.form.name, site, self.phase, self.micro_batch, detail)

    def commit(self, entry: Entry, flags: int = 0, error: Exception | None = None) -> None:
        entry.commit(flags | _native.WARM_UP * (not self.is_followed), error)


def add_tensors(entry: Entry, role: Role, tensors: Sequence[torch.Tensor], flags: int = 0) -> None:
    """Each is named by its position."""
    for index, memory in enumerate(map(_memory.of_tensor, tensors)):
        if memory is not None:
            add_operand(entry, b"%d" % index, role, memory, -1, flags)


def _finish_after(method: str) -> None:
    original = getattr(dist.Work, method)

    @functools.wraps(original)
    def ask(work: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            is_over = original(work, *args, **kwargs)
        except RuntimeError as error:
            if id(work) in _awaited:
                _awaited.pop(id(work))[1](error)
            raise
        if is_over and id(work) in _awaited:
            _awaited.pop(id(work))[1](None)
        return is_over

    hide_from_compiler(ask, callees_too=True)
    setattr(dist.Work, method, ask)


@guarded
def _wait(work: Any) -> RuntimeError | None:
    try:
        if work is not None:
            work.wait()
    except RuntimeError as error:
        return error
    return None


class Exchanges:
    def __init__(self, rank: Any, instructions: Instructions) -> None:
        self._rank = rank
        self._instructions = instructions
        self._rebuilder = Rebuilder(rank.points.roots, instructions.rank)
        self._counts: Counter[str] = Counter()
        self._batch: list[Finish] | None = None
        for method in ("wait", "is_completed"):
            _finish_after(method)

    @guarded
    def begin(self, call: Call, site: Site, phase: Phase) -> Exchange:
        """A warm-up on stand-ins may leave calls out, so there each kind of call has its own count."""
        is_followed = self._rank.points.has_restored or not self._instructions.restores
        between = f"{call.form.direction} {call.peer} {call.tag}" if call.form.direction else "all"
        channel = f"{'step' if is_followed else 'warm-up'} {_native.step()} {call.group.group_name} {between}"
        kind = f"{call.form.name} {call.peer} {call.dtype()} {call.count()}"
        counted = channel if is_followed else channel + kind
        self._counts[counted] += 1
        key = f"{channel} #{self._counts[counted]} {kind}"
        return Exchange(call, key, site, phase, self._rank.points.micro_batch, is_followed)

    def run(self, exchange: Exchange, communicate: Callable[[], Any]) -> Any:
        """Returns what the operator does."""
        raise NotImplementedError

    @guarded
    def _log_call(self, exchange: Exchange) -> None:
        entry = exchange.entry(exchange.key)
        if exchange.is_followed and _native.wanted() & _native.WANT_EVENTS:
            add_tensors(entry, Role.READ, exchange.call.sent())
        exchange.commit(entry)

    def _when_finished(self, exchange: Exchange, work: Any, finish: Finish) -> None:
        """A collective is waited for at once, since C++ uses its result unseen. Two ranks that each receive
        before they send would deadlock that way, and their works are waited for from Python."""
        if self._batch is not None:
            self._batch.append(finish)
        elif exchange.call.form.direction and work is not None:
            _awaited[id(work)] = work, finish
        else:
            finish(_wait(work))

    def start_batch(self, start: Callable[[], None]) -> None:
        start()
        self._batch = []

    def end_batch(self, end: Callable[[], Any]) -> Any:
        batch, self._batch = self._batch or [], None
        work = end()
        error = _wait(work)
        for finish in batch:
            finish(error)
        return work
