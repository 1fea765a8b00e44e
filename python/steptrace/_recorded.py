"""A point of the recording, as a replay reads it."""

import ctypes
import json
import math
from typing import Any, NamedTuple

import torch

from . import _in_flight, _memory, _native, _secrets
from ._entry import Value
from ._native import Kind, Role

# In bytes. At another alignment, kernels may be chosen or vectorised differently, and so round differently.
_HOST_ALIGNMENT, _DEVICE_ALIGNMENT = 64, 512


class Stored(NamedTuple):
    position: int
    role: int
    flags: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Recorded:
    def __init__(self, point: int) -> None:
        self._point = point
        self.flags: int = _native.point_flags(point)
        self.values: dict[str, Stored] = {}
        self._resynced: dict[str, None] = {}
        found = _native.RecordedStruct(_native.VIEW.size)
        position = 0
        while _native.point_value(point, position, found):
            count = found.dimensions
            layout = tuple(found.layout[: 2 * count]) if count else ()
            self.values[_secrets.reveal(found.name.decode())] = Stored(
                position,
                found.role,
                found.flags,
                found.dtype.decode(),
                layout[:count],
                layout[count:],
                found.offset,
            )
            position += 1

    @staticmethod
    def expect(kind: Kind, name: str) -> "Recorded | None":
        point = _native.expect(kind, _native.encode(name))
        return None if point < 0 else Recorded(point)

    @staticmethod
    def look_up(kind: Kind, key: str) -> "Recorded | None":
        point = _native.look_up(kind, _native.encode(key))
        return None if point < 0 else Recorded(point)

    def note(self, name: str) -> None:
        """Notes that the job's own value differed, and was replaced."""
        self._resynced[name] = None

    def notes(self) -> list[Value]:
        return [Value(name, Role.RESYNCED, "", 0) for name in self._resynced]

    def read_bytes(self, name: str) -> bytes | None:
        stored = self.values.get(name)
        if stored is None or stored.dtype not in ("text", "state"):
            return None
        buffer = ctypes.create_string_buffer(stored.shape[0])
        restored = _native.restore(self._point, stored.position, *_memory.of_bytes(buffer, b"").pack())
        return buffer.raw if restored else None

    def read_tree(self, name: str) -> Any:
        text = self.read_bytes(name)
        return None if text is None else json.loads(_secrets.reveal_in_json(text.decode()))

    def _memory_like(self, name: str, live: object) -> _memory.Memory | None:
        memory = None if _in_flight.holds(live) else _memory.of(live)
        return memory if memory is not None and memory.dtype.decode() == self.values[name].dtype else None

    def matches(self, name: str, live: object) -> bool:
        memory = self._memory_like(name, live)
        return memory is not None and bool(
            _native.matches(self._point, self.values[name].position, *memory.pack())
        )

    def overwrite(self, name: str, live: Any) -> bool:
        """Restores a tensor or an array in place, without autograd noticing."""
        memory = self._memory_like(name, live)
        is_tensor = isinstance(live, torch.Tensor)
        if memory is None or not (is_tensor or live.flags.writeable):
            return False
        if not _native.restore(self._point, self.values[name].position, *memory.pack()):
            return False
        if is_tensor:
            _memory.write_back(live, memory)
        return True

    def bring_back(self, name: str, live: Any) -> None:
        if name in self.values and not self.matches(name, live):
            self.overwrite(name, live)

    def make_tensor(self, name: str, device: str | torch.device) -> torch.Tensor | None:
        """A new tensor with the recorded strides and alignment, unless those span far more than it holds."""
        stored = self.values[name]
        dtype = getattr(torch, stored.dtype)
        strides = stored.strides
        if _memory.extent(stored.shape, strides) > 16 * math.prod(stored.shape) + (1 << 20):
            strides = _dense_strides(stored)
        alignment = _HOST_ALIGNMENT if torch.device(device).type == "cpu" else _DEVICE_ALIGNMENT
        offset = stored.offset % max(1, alignment // dtype.itemsize)
        space = torch.empty(offset + _memory.extent(stored.shape, strides), dtype=dtype, device=device)
        tensor = space.as_strided(stored.shape, strides, offset).detach()
        return tensor if self.overwrite(name, tensor) else None

    def make_array(self, name: str) -> Any:
        import numpy

        stored = self.values[name]
        space = numpy.empty(math.prod(stored.shape), stored.dtype)
        strides = [stride * space.itemsize for stride in _dense_strides(stored)]
        array = numpy.ndarray(stored.shape, space.dtype, space, strides=strides)
        return array if self.overwrite(name, array) else None


def _dense_strides(stored: Stored) -> tuple[int, ...]:
    """Strides without gaps that keep the order in which the library stores the elements."""
    order = sorted(range(len(stored.shape)), key=lambda axis: -abs(stored.strides[axis] or math.inf))
    strides, stride = [0] * len(order), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(1, stored.shape[axis])
    return tuple(strides)
