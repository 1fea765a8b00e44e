"""Writing an entry to the log."""

import ctypes
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from . import _device, _memory, _native
from ._native import Kind, Phase, Role, encode
from ._rows import Bunch, Rows, label
from ._sites import NOWHERE, Site


class Value(NamedTuple):
    name: str
    role: Role
    content: object  # a Bunch, or whatever _memory.of takes
    flags: int = _native.STORE


def values_of(names: list[str], role: Role, tensors: Sequence[object], flags: int) -> list[Value]:
    """One value stands for them all, until `spread`."""
    return [Value("", role, Bunch(names, tensors), flags)] if names else []


def spread(values: Iterable[Value]) -> Iterator[Value]:
    for value in values:
        if type(value.content) is Bunch:
            for name, tensor in zip(*value.content, strict=True):
                yield Value(name, value.role, tensor, value.flags)
        else:
            yield value


@functools.lru_cache(4096)
def _site_struct(
    site: Site, phase: Phase, micro_batch: int, kind: int, name: str, detail: str, stream: int
) -> _native.SiteStruct:
    texts = map(encode, (name, site.module, site.file, site.code, detail))
    size = ctypes.sizeof(_native.SiteStruct)
    return _native.SiteStruct(size, kind, phase, micro_batch, site.line, 0, *texts, stream)


def site_struct(
    site: Site, phase: Phase, micro_batch: int, kind: int = 0, name: str = "", detail: str = ""
) -> _native.SiteStruct:
    """Callers may share it, so it must not be changed."""
    make = _site_struct if len(detail) < 256 else _site_struct.__wrapped__
    return make(site, phase, micro_batch, kind, name, detail, _device.stream())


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
        self.rows = Rows(self.handle)

    def add(self, values: Iterable[Value], store: bool = True) -> "Entry":
        """Without `store`, only text and generators keep their bytes."""
        self._pack(values, -1 if store else ~_native.STORE)
        self.rows.send()
        return self

    def _pack(self, values: Iterable[Value], kept: int) -> None:
        rows, is_watched = self.rows, Entry.on_use is not None
        content: Any
        for name, role, content, flags in values:
            kind = type(content)
            if kind is str or (kind is _memory.Memory and content.dtype == b"state"):
                rows.add_frozen(name, role, content, flags)
            elif kind is Bunch:
                if is_watched or not rows.add_bunch(role, content, flags & kept):
                    self._pack(spread([Value(name, role, content, flags)]), kept)
            elif is_watched or not rows.add_plain(label(name), role, content, -1, flags & kept):
                self._add_any(label(name), role, _memory.of(content), flags, kept)

    def _add_any(self, name: bytes, role: Role, memory: _memory.Memory | None, flags: int, kept: int) -> None:
        if memory is None:
            return
        if Entry.on_use is not None and role is not Role.VARIABLE:  # those may still be in flight
            Entry.on_use(memory)
        if memory.dtype not in (b"text", b"state"):
            flags &= kept
        if memory.flags & _native.COPIED:
            self.rows.send_passing(name, role, memory, flags)
        else:
            self.rows.add(name, role, memory, -1, flags)

    def add_operand(self, name: bytes, role: Role, memory: _memory.Memory, item: int, flags: int = 0) -> None:
        self.rows.add(name, role, memory, item, flags)
        self.rows.send()

    def start(self) -> None:
        _native.start(self.handle)

    def commit(self, flags: int = 0, error: BaseException | None = None) -> None:
        handle, self.handle = self.handle, None
        _native.commit(handle, flags, None if error is None else encode(describe(error)))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:4000]
