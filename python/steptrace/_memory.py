"""Where the bytes of a tensor, an array or a string are, in the terms that the library takes."""

import ctypes
import itertools
import struct
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.nn.parameter import is_lazy

from . import _device, _native

_ADDRESS_SPACE = (ctypes.c_char * sys.maxsize).from_address(0)
_BYTES_HEADER = bytes.__basicsize__ - 1  # the size includes the zero after the last byte


class Memory(NamedTuple):
    dtype: bytes
    item_size: int
    address: int
    layout: Sequence[int]  # the shape, then the strides
    storage: int
    offset: int
    owner: object  # keeps the address valid
    flags: int = 0  # ON_DEVICE or COPIED

    def pack(self, role: int = 0, flags: int = 0, item: int = -1) -> tuple[bytes, bytes]:
        """The view and the layout, as the library takes them."""
        _, item_size, address, layout, storage, offset, _, own_flags = self
        flags |= own_flags
        size, count = _native.VIEW.size, len(layout)
        view = _native.VIEW.pack(size, role, flags, item_size, count // 2, item, address, storage, offset)
        return view, struct.pack(f"{count}q", *layout)


class Storages:
    """Numbers the allocations while events are logged, so that data can be followed between them."""

    def __init__(self) -> None:
        self.active = False
        self._numbers = itertools.count(1)

    def has_number(self, storage: Any) -> bool:
        return "_steptrace_number" in vars(storage)

    def number(self, storage: Any) -> int:
        """Kept on the storage's Python object, which lives exactly as long as the allocation. Addresses
        are reused, and weak references that outlive large tensors fragment the heap."""
        number: int | None = vars(storage).get("_steptrace_number")
        if number is None:
            number = storage._steptrace_number = next(self._numbers)
        return number


storages = Storages()


@cache
def dtype_name(dtype: object) -> bytes:
    return str(dtype).removeprefix("torch.").encode()


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from the first to the last."""
    return (
        0
        if 0 in shape
        else 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    )


def local_part(tensor: torch.Tensor) -> torch.Tensor | None:
    """The plain strided tensor that holds this one's numbers in this process, if there is one."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        inner = getattr(tensor, "_local_tensor", None)
        return None if inner is None else local_part(inner)
    if is_lazy(tensor):
        return None
    if tensor.layout is torch.sparse_coo:
        return tensor._values()
    if tensor.layout is not torch.strided or tensor.is_meta or tensor.is_nested:
        return None
    return tensor


def _span(tensor: torch.Tensor) -> torch.Tensor:
    """The bytes from a tensor's first element to its last."""
    size = tensor.element_size()
    length = extent(tensor.shape, tensor.stride()) * size
    span = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    return span.set_(tensor.untyped_storage(), int(tensor.storage_offset()) * size, (length,), (1,))


def of_tensor(whole: torch.Tensor) -> Memory | None:
    """None for a tensor without readable bytes. One that the library cannot reach is copied to the host."""
    tensor = local_part(whole)
    if tensor is None:
        return None
    try:
        storage, address = tensor.untyped_storage(), tensor.data_ptr()
        if tensor.numel() and not storage.data_ptr():  # freed by a sharding framework, or lazily zero
            return None
    except RuntimeError:  # a wrapper of torch.func
        return None
    owner = tensor
    flags = 0 if _device.is_on_host(tensor) else _native.ON_DEVICE
    if flags and not _device.is_reachable(tensor):
        if _device.is_capturing(tensor):
            return None
        flags = _native.COPIED
        owner = _span(tensor).to("cpu", copy=True)
        address = owner.data_ptr()
    number = storages.number(storage) if storages.active else 0
    layout = (*tensor.shape, *tensor.stride())
    offset = int(tensor.storage_offset())
    return Memory(
        dtype_name(tensor.dtype), tensor.element_size(), address, layout, number, offset, owner, flags
    )


def write_back(whole: torch.Tensor, memory: Memory) -> None:
    """Completes a write to the memory that of_tensor gave."""
    tensor = local_part(whole)
    if tensor is not None and isinstance(memory.owner, torch.Tensor) and memory.flags & _native.COPIED:
        _span(tensor).copy_(memory.owner)


def of_array(array: Any) -> Memory | None:
    size = array.itemsize
    if array.dtype.kind not in "biufc" or not array.dtype.isnative or any(s % size for s in array.strides):
        return None
    layout = (*array.shape, *(stride // size for stride in array.strides))
    return Memory(dtype_name(array.dtype), size, array.__array_interface__["data"][0], layout, 0, 0, array)


def read(start: int, stop: int) -> bytes:
    """ctypes.string_at, without its foreign call."""
    return _ADDRESS_SPACE[start:stop]  # type: ignore[return-value]


def address_of(data: bytes) -> int:
    return id(data) + _BYTES_HEADER


def of_bytes(data: Any, dtype: bytes, storage: int = 0) -> Memory:
    address = address_of(data) if type(data) is bytes else ctypes.addressof(data)
    return Memory(dtype, 1, address, (len(data), 1), storage, 0, data)


def of(value: object) -> Memory | None:
    """A string is text, and bytes are a generator's state."""
    if isinstance(value, Memory):
        return value
    if isinstance(value, str):
        return of_bytes(_native.encode(value), b"text")
    if isinstance(value, torch.Tensor):
        return of_tensor(value)
    return of_bytes(value, b"state") if isinstance(value, bytes) else of_array(value)
