"""Values on their way into an entry, packed so that one call of the library takes them all."""

import functools
import struct
from collections.abc import Container, Sequence
from itertools import chain
from operator import attrgetter, gt
from typing import Any, NamedTuple

import torch

from . import _device, _memory, _native
from ._memory import Memory

_PLAIN = frozenset((torch.Tensor, torch.nn.Parameter))
_VIEW_SIZE = _native.VIEW.size
_ADDRESS = struct.Struct("P")
_ADDRESS_AT = struct.calcsize(_native.VIEW.format.partition("P")[0])
_form_of = attrgetter("shape", "dtype", "device")


class Bunch(NamedTuple):
    """Tensors that come again in every step, such as a model's weights."""

    names: list[str]
    tensors: Sequence[Any]


class _Template(NamedTuple):
    """A bunch's rows, before and after each address."""

    forms: object
    heads: list[bytes]
    tails: list[bytes]
    floors: list[int]  # the addresses that freed tensors would have
    on_device: int | None  # the place of any such tensor


_templates: dict[tuple[int, str], _Template] = {}  # by role and first name
_MOST_TEMPLATES = 64
_LONGEST_KEPT = 1 << 16


@functools.cache
def _packer(dimensions: int) -> struct.Struct:
    return struct.Struct(f"{_native.VIEW.format}{2 * dimensions}q")


@functools.cache
def _describe(dtype: torch.dtype) -> tuple[bytes, int]:
    return b"\0" + _memory.dtype_name(dtype) + b"\0", dtype.itemsize


@functools.lru_cache(1 << 16)
def label(name: str) -> bytes:
    return _native.encode(name).partition(b"\0")[0]


class Rows:
    """steptrace_private_add_rows in capture/library/values.c says what a row is."""

    __slots__ = ("_entry", "_owners", "_parts", "_reached")

    def __init__(self, entry: int | None) -> None:
        self._entry = entry
        self._parts: list[bytes] = []
        self._owners: list[object] = []  # the library may read them until the commit
        self._reached: int | None = None  # the device that it was found to work on

    def add_plain(
        self,
        name: bytes,
        role: int,
        tensor: torch.Tensor,
        item: int,
        flags: int,
        left_out: Container[int] = (),
    ) -> bool:
        """What `add` does with _memory.of_tensor, for the usual tensor. False, having done nothing, for
        any other. `left_out` holds numbers of storages."""
        if type(tensor) not in _PLAIN:
            return False
        try:
            address, shape, strides = tensor.data_ptr(), tensor.shape, tensor.stride()
        except RuntimeError:  # sparse, nested or a wrapper
            return False
        offset = tensor.storage_offset()
        dtype, size = _describe(tensor.dtype)
        if address <= offset * size:  # empty, freed or on no device
            return False
        if not _device.is_on_host(tensor):
            device = tensor.get_device()
            if device != self._reached and not _device.is_reachable(tensor):
                return False
            self._reached = device
            flags |= _native.ON_DEVICE
        storages = _memory.storages
        number = storages.number(tensor.untyped_storage()) if storages.active else 0
        if number in left_out:
            return True
        count = len(strides)
        view = _packer(count).pack(
            _VIEW_SIZE, role, flags, size, count, item, address, number, offset, *shape, *strides
        )
        self._parts += view, name, dtype
        self._owners.append(tensor)
        return True

    def add_bunch(self, role: int, bunch: Bunch, flags: int) -> bool:
        """`add_plain` for all or for none, without a call of Python for each."""
        names, tensors = bunch
        if _memory.storages.active or not _PLAIN.issuperset(map(type, tensors)):
            return False
        try:
            addresses = list(map(torch.Tensor.data_ptr, tensors))
            strides = list(map(torch.Tensor.stride, tensors))
            offsets = list(map(torch.Tensor.storage_offset, tensors))
            forms = names, flags, list(map(_form_of, tensors)), strides, offsets
        except RuntimeError:
            return False
        template = _templates.get((role, names[0]))
        if template is None or template.forms != forms:
            template = _make_template(role, bunch, flags, forms)
        if template is None or not all(map(gt, addresses, template.floors)):
            return False
        if template.on_device is not None and not _device.is_reachable(tensors[template.on_device]):
            return False
        rows = zip(template.heads, map(_ADDRESS.pack, addresses), template.tails, strict=True)
        self._parts += chain.from_iterable(rows)
        self._owners += tensors
        return True

    def add(self, name: bytes, role: int, memory: Memory, item: int, flags: int) -> None:
        dtype, size, address, layout, number, offset, owner, own_flags = memory
        count = len(layout) // 2
        view = _packer(count).pack(
            _VIEW_SIZE, role, flags | own_flags, size, count, item, address, number, offset, *layout
        )
        self._parts += view, name, b"\0", dtype, b"\0"
        self._owners.append(owner)

    def add_frozen(self, name: str, role: int, content: str | Memory, flags: int) -> None:
        """Text or a generator's state, which is often what it was at the last point."""
        is_short = type(content) is not str or len(content) < _LONGEST_KEPT
        row, owner = (_frozen_row if is_short else _frozen_row.__wrapped__)(name, role, content, flags)
        self._parts.append(row)
        self._owners.append(owner)

    def take(self) -> bytes:
        rows = b"".join(self._parts)
        self._parts.clear()
        return rows

    def send(self) -> None:
        """Tensors on the host are digested now."""
        if rows := self.take():
            _native.add_rows(self._entry, rows, len(rows))

    def send_passing(self, name: bytes, role: int, memory: Memory, flags: int) -> None:
        """For a copy, which is not kept until the commit: all of them together might not fit."""
        self.add(name, role, memory, -1, flags)
        self.send()
        self._owners.pop()


def _make_template(role: int, bunch: Bunch, flags: int, forms: object) -> _Template | None:
    heads, tails, rows = [], [], Rows(None)
    for name, tensor in zip(*bunch, strict=True):
        if not rows.add_plain(label(name), role, tensor, -1, flags):
            return None
        row = rows.take()
        heads.append(row[:_ADDRESS_AT])
        tails.append(row[_ADDRESS_AT + _ADDRESS.size :])
    floors = [each.storage_offset() * each.itemsize for each in bunch.tensors]
    on_device = next((at for at, each in enumerate(bunch.tensors) if not _device.is_on_host(each)), None)
    if len(_templates) >= _MOST_TEMPLATES:
        _templates.clear()
    made = _templates[role, bunch.names[0]] = _Template(forms, heads, tails, floors, on_device)
    return made


@functools.lru_cache(64)
def _frozen_row(name: str, role: int, content: str | Memory, flags: int) -> tuple[bytes, object]:
    memory = _memory.of_bytes(_native.encode(content), b"text") if isinstance(content, str) else content
    rows = Rows(None)
    rows.add(label(name), role, memory, -1, flags)
    return rows.take(), memory.owner
