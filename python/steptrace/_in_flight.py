"""Host memory that an asynchronous collective is still writing. A point neither reads nor restores it."""

import threading
from collections.abc import Iterable
from typing import Any

import torch

from . import _memory

_lock = threading.RLock()  # autograd's threads start collectives too
pending: list[tuple[Any, list[range]]] = []


def _addresses(tensor: torch.Tensor) -> range:
    local = _memory.local_part(tensor)
    if local is None or not local.is_cpu:
        return range(0)
    start = local.data_ptr()
    return range(start, start + _memory.extent(local.shape, local.stride()) * local.element_size())


def _forget_completed() -> None:
    pending[:] = [each for each in pending if not each[0].is_completed()]


def add(work: Any, written: Iterable[torch.Tensor]) -> None:
    with _lock:
        _forget_completed()
        pending.append((work, list(map(_addresses, written))))


def holds(value: object) -> bool:
    if not pending or not isinstance(value, torch.Tensor):
        return False
    with _lock:
        _forget_completed()
        own = _addresses(value) if pending else range(0)
        return any(own.start < each.stop and each.start < own.stop for _, spans in pending for each in spans)
