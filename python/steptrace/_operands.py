"""Adds an operator's operands to its event, alike in a job and in the runner of a tape."""

import contextlib
from typing import Any

import torch

from . import _memory, _native, _operators, _randomness
from ._entry import Entry, add_operand
from ._native import Role
from ._operators import Bound, Operator

_READ, _WRITE = Role.READ, Role.WRITE


class Operands:
    def __init__(self) -> None:
        self._scratch: set[int] = set()

    def add(self, entry: Entry, label: bytes, role: Role, item: int, tensor: Any) -> None:
        add_operand(entry, label, role, tensor, item, left_out=self._scratch)

    def add_reads(self, entry: Entry, bound: Bound) -> None:
        for (_, label, is_read, is_written), value in bound:
            for item, tensor in _operators.tensors_in(value) if is_read else ():
                entry.queue(label, _READ, tensor, item, _native.IN_PLACE * is_written, self._scratch)
        entry.send()

    def add_writes(self, entry: Entry, operator: Operator, bound: Bound, result: Any) -> None:
        for index in operator.scratch_results:
            if isinstance(result, tuple) and index < len(result) and isinstance(result[index], torch.Tensor):
                self._scratch.add(_memory.storages.number(result[index].untyped_storage()))
        for label, item, tensor in _operators.outputs(bound, result):
            entry.queue(label, _WRITE, tensor, item, 0, self._scratch)
        entry.send()


def add_draw(entry: Entry, name: str, generator: Any, before: bytes, after: bytes) -> None:
    """A generator that advanced counts as read and written, so randomness is followed like data."""
    for role, state in ((Role.READ, before), (Role.WRITE, after)):
        memory = _randomness.memory_of(generator, state)
        add_operand(entry, _native.encode(name), role, memory, -1, _native.GENERATOR)


def is_filled_by_torch(wish: int) -> bool:
    fills = torch._C._get_deterministic_fill_uninitialized_memory()
    return wish < 0 and fills and torch.are_deterministic_algorithms_enabled()


def fill(fresh: torch.Tensor, start: int, wish: int) -> bool:
    """Leftovers in fresh memory would make equal replays differ. False if they stay."""
    if _memory.local_part(fresh) is fresh:
        with contextlib.suppress(RuntimeError):
            space = torch.empty(0, dtype=torch.uint8, device=fresh.device).set_(fresh.untyped_storage())
            space[start:].fill_(max(0, wish))
            return True
    return False


def generator_of(bound: Bound) -> Any:
    named = {argument.name: value for argument, value in bound}
    if named.get("generator") is not None:
        return named["generator"]
    devices = (tensor.device for value in named.values() for _, tensor in _operators.tensors_in(value))
    return default_generator(named.get("device") or next(devices, torch.device("cpu")))


def default_generator(device: torch.device) -> Any:
    if device.type == "cuda" and torch.cuda.is_initialized():
        return torch.cuda.default_generators[
            torch.cuda.current_device() if device.index is None else device.index
        ]
    return torch.default_generator
