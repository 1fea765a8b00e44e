"""The typed encoding of Python values: a JSON tree, with tensors as values of their own.

What has never changed during the run is left out, as SAME. A replay's own start-up gives those
values again, and a variable's string that stays constant, such as a token, never reaches the trace.
docs/format.md lists the nodes.
"""

import struct
import types
import weakref
from collections import UserDict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import compress, repeat
from operator import is_not
from typing import Any

import torch

from . import _in_flight, _memory, _objects, _randomness, _sites
from ._entry import Value
from ._native import BATCH, LONG_LIVED, STORE, Role
from ._objects import NUMBERS, SEQUENCES, Sort
from ._tree import first_parameter

Node = Any
SAME: Node = ["same"]

MAX_DEPTH = 8
MAX_VARIABLE_BYTES = 64 << 20
MAX_NUMBERS = 1 << 20
_UNSEEN = object()
_KEYS = NUMBERS | {str}
_TAGS = {kind: tag for tag, kind in SEQUENCES.items()}


class Keep(IntEnum):
    CHANGES = 0
    NUMBERS = 1
    ALL = 2


# Looking a member up in its enumeration takes longer than all else that most values need.
_CHANGES, _NUMBERS, _ALL = Keep
_NUMBER, _STRING, _TENSOR, _OPAQUE = Sort.NUMBER, Sort.STRING, Sort.TENSOR, Sort.OPAQUE
_SEQUENCE, _MAPPING, _FUNCTION, _CLASS = Sort.SEQUENCE, Sort.MAPPING, Sort.FUNCTION, Sort.CLASS


class History:
    """What one path has held so far."""

    __slots__ = ("children", "first", "functions", "keep", "last", "quiet", "shut", "varied", "version")

    def __init__(self) -> None:
        self.first: Any = _UNSEEN
        self.last: Any = None
        self.version = -1
        self.varied = False
        self.children: dict[object, History] = {}
        self.keep = _CHANGES
        self.quiet: dict[object, object] = {}  # under `keep`, a child is SAME while it is this very object
        self.shut: Any = None  # a type that is never entered, or a weak reference to a model that is known
        self.functions: list[object] = []  # among those, which stay so only while they have no attributes

    def child(self, key: object) -> "History":
        found = self.children.get(key)
        if found is None:
            found = self.children[key] = History()
        return found

    def restless(
        self, keys: Collection[Any], items: Collection[Any], keep: Keep
    ) -> Iterable[tuple[Any, Any]]:
        """The children that need a look."""
        functions = self.functions
        if keep is not self.keep or len(functions) > len(self.quiet) or any(map(vars, functions)):
            self.keep, self.quiet, self.functions = keep, {}, []
        pairs = zip(keys, items, strict=True)
        return compress(pairs, map(is_not, items, map(self.quiet.get, keys, repeat(_UNSEEN))))

    def forget_all_but(self, keys: Collection[Any]) -> None:
        if len(self.children) > len(keys):
            self.children = {key: self.children[key] for key in keys}
            self.quiet = {key: each for key, each in self.quiet.items() if key in self.children}

    def has_varied(self, value: object, if_new: bool) -> bool:
        if self.first is _UNSEEN:
            self.first, self.varied = value, if_new
        elif not self.varied:
            self.varied = type(self.first) is not type(value) or self.first != value
        return self.varied


@dataclass
class Encoder:
    role: Role
    deep: bool = False  # also long containers, datasets, unchanged tensors and those that carry gradients
    late: bool = False  # a replay's warm-up does not get this far, so it lacks whatever is new here
    is_state: bool = False  # tensors of any size, always restored in place
    is_known: Callable[[object], bool] | None = None  # whether a tensor is saved as state
    values: list[Value] = field(default_factory=list)
    generators: dict[str, Any] = field(default_factory=dict)
    roots: list[object] = field(default_factory=list)  # modules and schedulers that were come across
    _visited: dict[int, tuple[object, Node]] = field(default_factory=dict)
    _budget: int = 0

    def members(
        self, members: dict[str, Any], history: History, path: str, keep: Keep, depth: int = 0
    ) -> Node:
        """A patch: the members that are not SAME."""
        patch = {}
        prefix = path and path + "."
        pairs = members.items() if keep is _ALL else history.restless(members, members.values(), keep)
        for name, value in pairs:
            if depth == 0:
                self._budget = 1 << 30 if self.is_state else 200_000 if self.deep else 5_000
            node = self._child(name, value, history, f"{prefix}{name}", keep, depth)
            if node is not SAME:
                patch[name] = node
        return patch

    def _child(self, key: object, value: Any, parent: History, path: str, keep: Keep, depth: int) -> Node:
        if keep is _ALL:  # no history is asked
            return self.encode(value, parent, path, keep, depth + 1)
        history = parent.children.get(key) or parent.child(key)
        shut = history.shut
        if shut is type(value) or (type(shut) is weakref.ref and shut() is value):
            return SAME
        history.shut = None
        node = self.encode(value, history, path, keep, depth + 1)
        if node is SAME and _is_inert(value):
            parent.quiet[key] = value
            if type(value) is types.FunctionType and not value.__dict__:
                parent.functions.append(value)
        elif key in parent.quiet:
            del parent.quiet[key]
        return node

    def encode(self, value: Any, history: History, path: str, keep: Keep, depth: int) -> Node:
        sort = _objects.sort_of(value)
        if sort is _NUMBER:
            return _number(value) if keep or history.has_varied(value, self.late) else SAME
        if sort is _STRING:
            return value if keep is _ALL or history.has_varied(value, False) else SAME
        self._budget -= 1
        if sort is _OPAQUE or depth > MAX_DEPTH or self._budget < 0:
            history.varied = True
            history.shut = type(value) if sort is _OPAQUE else None
            return SAME
        if sort is _TENSOR or sort is Sort.ARRAY:
            return self._tensor(value, history, path, keep)
        if sort is Sort.NUMPY_NUMBER:
            is_kept = keep or history.has_varied(value, self.late)
            return ["number", value.dtype.name, _number(value.item())] if is_kept else SAME
        if keep is not _ALL:
            if id(value) in self._visited:
                return SAME
            self._visited[id(value)] = (value, SAME)
        if sort is _SEQUENCE:
            return self._sequence(value, history, path, keep, depth)
        if sort is _MAPPING:
            return self._mapping(value, history, path, keep, depth)
        if sort is Sort.GENERATOR:
            self.generators[path] = value
            return ["generator", _randomness.recipe(value)]
        return self._object(value, sort, history, path, keep, depth)

    def _object(self, value: Any, sort: Sort, history: History, path: str, keep: Keep, depth: int) -> Node:
        if sort is Sort.SCHEDULER or (sort is Sort.MODULE and first_parameter(value) is not None):
            self.roots.append(value)
            history.shut = weakref.ref(value)
            return SAME
        in_batch = keep is _ALL and not self.is_state
        if sort is _FUNCTION or sort is _CLASS:
            enter = keep is _CHANGES and _sites.is_user_module(value.__module__)
        elif sort is Sort.FOREIGN:
            enter = in_batch
            history.shut = type(value)
        else:
            enter = (in_batch or keep is not _ALL) and (self.deep or sort is not Sort.DATASET)
        if not enter:
            return SAME
        if in_batch and not isinstance(value, UserDict):
            keep, history = _NUMBERS, History()  # its strings may be settings rather than data
        elif history.has_varied(type(value), self.late):
            keep = max(keep, _NUMBERS)
        if sort is _FUNCTION and not (value.__closure__ or value.__dict__):
            return SAME
        return self.members(_objects.members(value), history, path, keep, depth) or SAME

    def _tensor(self, value: Any, history: History, path: str, keep: Keep) -> Node:
        is_tensor = isinstance(value, torch.Tensor)
        if is_tensor and value.grad_fn is not None and not (self.deep and keep is not _ALL):
            return SAME
        if is_tensor and (_memory.local_part(value) is None or _in_flight.holds(value)):
            return SAME
        if is_tensor and self.is_known is not None and self.is_known(value):
            return SAME
        if is_tensor and value.is_sparse:
            parts = {"indices": value._indices(), "values": value._values()}
            nodes = [
                self._tensor(part, history.child(name), f"{path}.{name}", keep)
                for name, part in parts.items()
            ]
            return ["sparse", *nodes, list(value.shape), value.is_coalesced()]
        flags = STORE | LONG_LIVED if self.is_state else STORE | BATCH if keep is _ALL else STORE
        if not self.is_state and keep is not _ALL:
            size = value.numel() * value.element_size() if is_tensor else value.nbytes
            unchanged, long_lived = _follow(value, history, size, self.deep)
            if size > MAX_VARIABLE_BYTES or (unchanged and not self.deep):
                return SAME
            flags |= LONG_LIVED * long_lived
        if id(value) not in self._visited:
            node = ["tensor", path, str(value.device)] if is_tensor else ["array", path]
            self._visited[id(value)] = (value, node)
            self.values.append(Value(path, self.role, value, flags))
        return self._visited[id(value)][1]

    def _is_too_long(self, length: int, keep: Keep) -> bool:
        return length > (MAX_NUMBERS if keep is _ALL else 2048 if self.deep else 64)

    def _children(
        self,
        keys: Collection[Any],
        items: Collection[Any],
        history: History,
        path: str,
        keep: Keep,
        depth: int,
    ) -> dict[Any, Node]:
        """Those that are not SAME."""
        keep = keep or (_NUMBERS if history.varied else keep)
        nodes = {}
        for key, item in (
            zip(keys, items, strict=True) if keep is _ALL else history.restless(keys, items, keep)
        ):
            node = self._child(key, item, history, f"{path}[{key!r}]", keep, depth)
            if node is not SAME:
                nodes[key] = node
        if keep is not _ALL:
            history.forget_all_but(keys)
        return nodes

    def _sequence(self, value: Any, history: History, path: str, keep: Keep, depth: int) -> Node:
        kind = type(value)
        tag = _TAGS.get(kind) or next(tag for base, tag in _TAGS.items() if issubclass(kind, base))
        base: Any = SEQUENCES[tag]  # a subclass's own methods may have effects, such as a shuffle
        length = base.__len__(value)
        if length > MAX_NUMBERS or (not self.deep and self._is_too_long(length, keep)):
            history.varied |= history.first is not _UNSEEN
            return SAME
        items = list(base.__iter__(value))
        if set(map(type, items)) <= NUMBERS:
            is_kept = keep or history.has_varied((tag, hash(tuple(items))), self.late)
            return [tag, list(map(_number, items))] if is_kept else SAME
        if self._is_too_long(length, keep) or tag == "set":
            return SAME
        varied = history.has_varied((tag, len(items)), self.late)
        places = range(len(items))
        nodes = self._children(places, items, history, path, keep, depth)
        return [tag, list(map(nodes.get, places, repeat(SAME)))] if keep or varied or nodes else SAME

    def _mapping(self, value: Any, history: History, path: str, keep: Keep, depth: int) -> Node:
        if self._is_too_long(dict.__len__(value), keep):
            return SAME
        items = dict(dict.items(value))
        keys = tuple(items)
        if not set(map(type, keys)) <= _KEYS:
            return SAME
        varied = history.has_varied(keys, self.late)
        nodes = self._children(keys, items.values(), history, path, keep, depth)
        if keep or varied or nodes:
            return ["dict", list(zip(keys, map(nodes.get, keys, repeat(SAME)), strict=True))]
        return SAME


def _is_inert(value: Any) -> bool:
    """Whether nothing that a walk reads of it can change, and holding it keeps no tensor alive."""
    kind = type(value)
    if kind in _KEYS:
        return bool(value == value)  # a NaN counts as changed
    if kind is tuple:
        return _KEYS.issuperset(map(type, value)) and all(map(_is_inert, value))
    if kind is types.FunctionType:  # History watches for its first attribute
        if value.__closure__ or value.__kwdefaults__ or not _is_inert(value.__defaults__):
            return False
        return not value.__dict__ or not _sites.is_user_module(value.__module__)
    return not _sites.is_user_module(value.__module__) if issubclass(kind, type) else kind is types.ModuleType


def _number(value: Any) -> Node:
    """JSON's NaN has no sign or payload, and both reach the results."""
    return value if value == value else ["nan", struct.pack("<d", value).hex()]


def _follow(value: Any, history: History, size: int, deep: bool) -> tuple[bool, bool]:
    """Whether a path's tensor is as it was last time, and whether it is the one that was there first."""
    same_object = history.last is not None and history.last() is value
    long_lived = history.first is history.last and same_object
    if not same_object:
        history.last = weakref.ref(value)
        history.varied, history.version = True, -1
        if history.first is _UNSEEN:
            history.first = history.last
    if isinstance(value, torch.Tensor):
        version = 0 if value.is_inference() else value._version
    else:  # an array has no version, so a small one is always read
        version = 0 if size > 65536 else history.version + 1
    unchanged = version == history.version
    if not deep:  # the records must hold every change, also one that a snapshot saw first
        history.version = version
    return unchanged, long_lived
