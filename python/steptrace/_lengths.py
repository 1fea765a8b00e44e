"""The lengths of the containers that modules and engines hold, which show what a step has left behind."""

from collections import OrderedDict, UserDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any

from torch.nn import Module

from . import _core, _deepspeed, _objects
from ._objects import Sort

_CONTAINERS = frozenset((list, dict, set, deque))
# ZeRO-3's trace of modules turns from a list into a tuple once it is complete.
_ENGINE_CONTAINERS = _CONTAINERS | {tuple, defaultdict, OrderedDict}
_SET_BY_TIMING = ("_events",)  # a device's events are dropped as they are seen to have passed


def _of_object(lengths: dict[str, int], path: str, value: object) -> None:
    for name, each in _objects.members(value).items():
        if type(each) in _CONTAINERS:
            is_itself = name == "data" and isinstance(value, UserDict)
            lengths[path if is_itself else f"{path}.{name}"] = len(each)


def measure(
    names: list[str], modules: Iterable[Module], engines: Sequence[tuple[str, Any]]
) -> dict[str, int]:
    """ZeRO-3's registry of parameters in flight is the model's `ds_inflight_param_registry`."""
    lengths: dict[str, int] = {}
    for place, key, member in _core.own_objects(modules):
        if type(member) in _CONTAINERS:
            lengths[f"{names[place]}.{key}"] = len(member)
        elif _objects.sort_of(member) is Sort.OBJECT:
            _of_object(lengths, f"{names[place]}.{key}", member)
    for name, engine in engines:
        for prefix, attributes in _deepspeed.helpers(name, engine):
            for key, member in attributes.items():
                if type(member) in _ENGINE_CONTAINERS and not key.endswith(_SET_BY_TIMING):
                    lengths[f"{prefix}.{key.rpartition('__')[2]}"] = len(member)
    return lengths
