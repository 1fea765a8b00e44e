"""Writing an entry to the log."""

import ctypes
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

from . import _device, _memory, _native
from ._native import Kind, Phase, Role, encode
from ._sites import NOWHERE, Site


class Value(NamedTuple):
    name: str
    role: Role
    content: object  # whatever _memory.of takes
    flags: int = _native.STORE


def site_struct(
    site: Site, phase: Phase, micro_batch: int, kind: int = 0, name: str = "", detail: str = ""
) -> _native.SiteStruct:
    texts = map(encode, (name, site.module, site.file, site.code, detail))
    size = ctypes.sizeof(_native.SiteStruct)
    return _native.SiteStruct(size, kind, phase, micro_batch, site.line, 0, *texts, _device.stream())


class Entry:
    on_use: ClassVar[Callable[[_memory.Memory], None] | None] = None  # told of the tensors at points

    def __init__(
        self,
        kind: Kind,
        name: str = "",
        site: Site = NOWHERE,
        phase: Phase = Phase.FORWARD,
        micro_batch: int = 0,
        detail: str = "",
    ) -> None:
        self.handle = _native.begin(site_struct(site, phase, micro_batch, kind, name, detail))
        self._operands: list[object] = []

    def add(self, values: Iterable[Value], store: bool = True) -> "Entry":
        """Without `store`, only text and generators keep their bytes."""
        for name, role, content, flags in values:
            memory = _memory.of(content)
            if memory is not None:
                if Entry.on_use is not None and role is not Role.VARIABLE:  # those may still be in flight
                    Entry.on_use(memory)
                if not store and memory.dtype not in (b"text", b"state"):
                    flags &= ~_native.STORE
                if memory.flags & _native.ON_DEVICE:  # it is read at the commit
                    self._operands.append(memory.owner)
                _native.add(self.handle, encode(name), memory.dtype, *memory.pack(role, flags))
        return self

    def add_operand(self, name: bytes, role: Role, memory: _memory.Memory, item: int, flags: int = 0) -> None:
        self._operands.append(memory.owner)
        _native.add(self.handle, name, memory.dtype, *memory.pack(role, flags, item))

    def start(self) -> None:
        _native.start(self.handle)

    def commit(self, flags: int = 0, error: BaseException | None = None) -> None:
        handle, self.handle = self.handle, None
        _native.commit(handle, flags, None if error is None else encode(describe(error)))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:4000]
