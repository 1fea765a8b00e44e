"""Values on their way into an entry, packed so that one call of the library takes them all."""

import functools
import struct
from collections.abc import Container

import torch

from . import _device, _memory, _native
from ._memory import Memory

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_VIEW_SIZE = _native.VIEW.size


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

    def add(self, name: bytes, role: int, memory: Memory, item: int, flags: int) -> None:
        dtype, size, address, layout, number, offset, owner, own_flags = memory
        count = len(layout) // 2
        view = _packer(count).pack(
            _VIEW_SIZE, role, flags | own_flags, size, count, item, address, number, offset, *layout
        )
        self._parts += view, name, b"\0", dtype, b"\0"
        self._owners.append(owner)

    def add_text(self, name: bytes, role: int, text: str, flags: int) -> None:
        data = _native.encode(text)
        view = _packer(1).pack(
            _VIEW_SIZE, role, flags, 1, 1, -1, _memory.address_of(data), 0, 0, len(data), 1
        )
        self._parts += view, name, b"\0text\0"
        self._owners.append(data)

    def send(self) -> None:
        """Tensors on the host are digested now."""
        if self._parts:
            rows = b"".join(self._parts)
            self._parts.clear()
            _native.add_rows(self._entry, rows, len(rows))

    def send_passing(self, name: bytes, role: int, memory: Memory, flags: int) -> None:
        """For a copy, which is not kept until the commit: all of them together might not fit."""
        self.add(name, role, memory, -1, flags)
        self.send()
        self._owners.pop()
