"""The lengths of the containers that modules and engines hold, which show what a step has left behind."""

from collections import OrderedDict, UserDict, defaultdict, deque
from collections.abc import Sequence
from typing import Any

from . import _deepspeed, _objects, _shards
from ._objects import MODULE_INTERNALS, Sort

_SCALARS = _objects.NUMBERS | {str, tuple}
_CONTAINERS = frozenset((list, dict, set, deque))
# ZeRO-3's trace of modules turns from a list into a tuple once it is complete.
_ENGINE_CONTAINERS = _CONTAINERS | {tuple, defaultdict, OrderedDict}
_SET_BY_TIMING = ("_events",)  # a device's events are dropped as they are seen to have passed


def _of_module(lengths: dict[str, int], prefix: str, attributes: dict[str, Any]) -> None:
    for key in attributes.keys() - MODULE_INTERNALS:
        member = attributes[key]
        if type(member) in _SCALARS:
            continue
        if type(member) in _CONTAINERS:
            lengths[f"{prefix}.{key}"] = len(member)
        elif _objects.sort_of(member) is Sort.OBJECT:
            for name, each in _objects.members(member).items():
                if type(each) in _CONTAINERS:
                    is_itself = name == "data" and isinstance(member, UserDict)
                    lengths[f"{prefix}.{key}" if is_itself else f"{prefix}.{key}.{name}"] = len(each)


def measure(modules: _shards.Modules, engines: Sequence[tuple[str, Any]]) -> dict[str, int]:
    """ZeRO-3's registry of parameters in flight is the model's `ds_inflight_param_registry`."""
    lengths: dict[str, int] = {}
    for prefix, module in modules:
        _of_module(lengths, prefix, vars(module))
    for name, engine in engines:
        for prefix, attributes in _deepspeed.helpers(name, engine):
            for key, member in attributes.items():
                if type(member) in _ENGINE_CONTAINERS and not key.endswith(_SET_BY_TIMING):
                    lengths[f"{prefix}.{key.rpartition('__')[2]}"] = len(member)
    return lengths
