"""What a collective wrote is an event of its own, logged when the job first uses it.

Waiting for it any earlier could deadlock a job that does not."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch

from . import _memory, _native
from ._entry import Entry, add_operand
from ._guard import guarded
from ._memory import Memory
from ._native import Kind, Phase, Role
from ._sites import Site


class Arrival(NamedTuple):
    name: str
    site: Site
    moment: tuple[Phase, int]
    tickets: list[int]
    tensors: list[torch.Tensor]
    step: int


def _span(memory: Memory) -> range:
    half = len(memory.layout) // 2
    start = memory.offset * memory.item_size
    return range(start, start + _memory.extent(memory.layout[:half], memory.layout[half:]) * memory.item_size)


class Arrivals:
    def __init__(self) -> None:
        self.expected: dict[int, list[tuple[range, Arrival]]] = {}  # by storage

    def expect(self, arrival: Arrival) -> None:
        for memory in filter(None, map(_memory.of_tensor, arrival.tensors)):
            self.expected.setdefault(memory.storage, []).append((_span(memory), arrival))

    def _expected_in(self, memory: Memory) -> Iterator[Arrival]:
        if memory.storage in self.expected:
            used = _span(memory)
            for span, arrival in self.expected[memory.storage]:
                if arrival.tensors and span.start < used.stop and used.start < span.stop:
                    yield arrival

    @guarded
    def is_delivery(self, target: torch.Tensor, source: object) -> bool:
        """gloo's reduce-scatter copies its result, from a buffer of its own, as the job waits for it."""
        if not isinstance(source, torch.Tensor) or _memory.storages.has_number(source.untyped_storage()):
            return False
        memory = _memory.of_tensor(target)
        return memory is not None and any("reduce_scatter" in each.name for each in self._expected_in(memory))

    def note_use(self, memory: Memory) -> None:
        for arrival in self._expected_in(memory):
            self._log(arrival)

    def note_uses(self, tensors: Iterable[torch.Tensor]) -> None:
        for memory in filter(None, map(_memory.of_tensor, tensors)):
            self.note_use(memory)

    def _log(self, arrival: Arrival) -> None:
        entry = Entry(Kind.OPERATOR, arrival.name, arrival.site, *arrival.moment)
        memories = list(filter(None, map(_memory.of_tensor, arrival.tensors)))
        for index, memory in enumerate(memories):
            add_operand(entry, b"received", Role.WRITE, memory, index if len(memories) > 1 else -1)
        for ticket in arrival.tickets:
            _native.complete(ticket, entry.handle, None)
        entry.commit(_native.ARRIVAL)
        arrival.tensors.clear()
        self._forget({memory.storage for memory in memories})

    def _forget(self, storages: Iterable[int], before: int = 0) -> None:
        for storage in storages:
            known = self.expected.pop(storage, ())
            if left := [pair for pair in known if pair[1].tensors and pair[1].step >= before]:
                self.expected[storage] = left

    def end_step(self) -> None:
        """What a whole step has not used is let go."""
        self._forget(list(self.expected), before=_native.step())
