"""What an entry of the log is made of."""

import ctypes
import functools
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from . import _core, _device, _memory, _native
from ._core import Entry as Entry
from ._native import Phase, Role, encode
from ._sites import Site


class Value(NamedTuple):
    name: str
    role: Role
    content: object  # a Bunch, or whatever _memory.of takes
    flags: int = _native.STORE


class Bunch(NamedTuple):
    """Many tensors of one role, such as a model's weights."""

    names: list[str]
    tensors: Sequence[Any]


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
def _site_struct(site: Site, phase: Phase, micro_batch: int, name: str, stream: int) -> _native.SiteStruct:
    texts = map(encode, (name, site.module, site.file, site.code, ""))
    size = ctypes.sizeof(_native.SiteStruct)
    return _native.SiteStruct(size, 0, phase, micro_batch, site.line, 0, *texts, stream)


def site_struct(site: Site, phase: Phase, micro_batch: int, name: str = "") -> _native.SiteStruct:
    """Callers may share it, so it must not be changed."""
    return _site_struct(site, phase, micro_batch, name, _device.stream())


def add_operand(
    entry: Entry,
    name: bytes,
    role: Role,
    operand: object,
    item: int = -1,
    flags: int = 0,
    left_out: Container[int] = (),
) -> None:
    entry.queue(name, role, operand, item, flags, left_out)
    entry.send()


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:4000]


@functools.cache
def _describe_dtype(dtype: torch.dtype) -> tuple[bytes, int]:
    return _memory.dtype_name(dtype), dtype.itemsize


_core.lend(Value=Value, Bunch=Bunch, Memory=_memory.Memory, Tensor=torch.Tensor, Parameter=torch.nn.Parameter)
_core.lend(describe_dtype=_describe_dtype, describe_error=describe)
_core.lend(device=_device, memory_of=_memory.of, storages=_memory.storages)
