"""How the adapter sees the job's Python objects: what each type is, and its members.

Only types and instance dictionaries are read, so no property or `__getattr__` of the job runs.
"""

import argparse
import contextlib
import dataclasses
import functools
import sys
import types
from collections import UserDict, deque
from enum import Enum, IntEnum, auto
from typing import Any

import torch

from . import _core, _randomness, _sites


class Sort(IntEnum):
    """python/core/objects.h has the same order."""

    NUMBER = auto()
    STRING = auto()
    NUMPY_NUMBER = auto()
    TENSOR = auto()
    ARRAY = auto()
    GENERATOR = auto()
    SEQUENCE = auto()
    MAPPING = auto()
    MODULE = auto()
    SCHEDULER = auto()
    DATASET = auto()
    OBJECT = auto()  # the user's own, or of a library that runs training loops
    FOREIGN = auto()  # looked into only inside a batch
    FUNCTION = auto()
    CLASS = auto()
    OPAQUE = auto()


SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple, "deque": deque, "set": set}
NUMBERS = frozenset((type(None), bool, int, float))
MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))

_LOOP_LIBRARIES = (
    "transformers.trainer",
    "accelerate.accelerator",
    "accelerate.data_loader",
    "accelerate.optimizer",
    "accelerate.scheduler",
    "accelerate.state",
    "torch.utils.data.dataloader",
    "torch.utils.data.distributed",
    "torch.utils.data.sampler",
    "torch_ema",
)
# State has holders of its own, and iterators cannot be restored.
_NEVER_ENTERED = (
    torch.optim.Optimizer,
    torch.amp.GradScaler,
    torch.utils.data.dataloader._BaseDataLoaderIter,
    types.ModuleType,
    Enum,
)
_BY_BASE: tuple[tuple[Any, Sort], ...] = (
    (torch.Tensor, Sort.TENSOR),
    (tuple(SEQUENCES.values()), Sort.SEQUENCE),
    (dict, Sort.MAPPING),
    (torch.nn.Module, Sort.MODULE),
    (torch.optim.lr_scheduler.LRScheduler, Sort.SCHEDULER),
    (torch.utils.data.Dataset, Sort.DATASET),
    (_NEVER_ENTERED, Sort.OPAQUE),
    (type, Sort.CLASS),
    ((UserDict, types.SimpleNamespace, argparse.Namespace), Sort.OBJECT),
)
_sorts: dict[type, Sort] = dict.fromkeys(NUMBERS, Sort.NUMBER) | {
    str: Sort.STRING,
    types.FunctionType: Sort.FUNCTION,
}


def _classify(kind: type) -> Sort:
    numpy = sys.modules.get("numpy")
    if numpy is not None and kind is numpy.ndarray:
        return Sort.ARRAY
    if numpy is not None and issubclass(kind, (numpy.integer, numpy.floating, numpy.bool_)):
        return Sort.OPAQUE if kind in (numpy.longdouble, numpy.timedelta64) else Sort.NUMPY_NUMBER
    if _randomness.is_generator_type(kind):
        return Sort.GENERATOR
    for base, sort in _BY_BASE:
        if issubclass(kind, base):
            return sort
    if any(type(vars(base).get("__dict__")) is property for base in kind.__mro__):  # a proxy
        return Sort.OPAQUE
    homes = (str(base.__module__) for base in kind.__mro__)
    if any(_sites.is_user_module(home) or home.startswith(_LOOP_LIBRARIES) for home in homes):
        return Sort.OBJECT
    return Sort.FOREIGN if kind.__dictoffset__ or dataclasses.is_dataclass(kind) else Sort.OPAQUE


def sort_of(value: object) -> Sort:
    kind = type(value)
    sort = _sorts.get(kind)
    if sort is None:
        sort = _sorts[kind] = _classify(kind)
    return sort


def _cells(function: types.FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


@functools.cache
def _has_slots(kind: object) -> bool:
    return hasattr(kind, "__slots__")


def members(value: Any) -> dict[str, Any]:
    """An object's attributes and slots, a class's attributes, or a function's closure."""
    found = _core.attributes(value)
    if issubclass(type(value), torch.nn.Module):
        kept = ("training", "_buffers", "_modules")
        found = {key: each for key, each in found.items() if key in kept or key not in MODULE_INTERNALS}
    elif not issubclass(type(value), type):
        for name in getattr(type(value), "__slots__", ()):
            with contextlib.suppress(AttributeError):
                found[name] = object.__getattribute__(value, name)
    return _core.without_dunders(found)


def set_member(value: Any, name: str, member: object) -> None:
    if type(value) is types.FunctionType and name in _cells(value):
        _cells(value)[name].cell_contents = member
    elif isinstance(value, type):
        setattr(value, name, member)
    else:
        object.__setattr__(value, name, member)


_core.lend(sequences=SEQUENCES, sorts=_sorts, sort_of=sort_of, has_slots=_has_slots, members=members)
_core.lend(module_internals=MODULE_INTERNALS)
