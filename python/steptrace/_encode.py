"""The typed encoding of Python values: a JSON tree, with tensors as values of their own.

What has never changed during the run is left out, as SAME. A replay's own start-up gives those
values again, and a variable's string that stays constant, such as a token, never reaches the trace.
docs/format.md lists the nodes.
"""

import struct
import weakref
from collections import UserDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import torch

from . import _in_flight, _memory, _objects, _randomness, _sites
from ._entry import Value
from ._native import BATCH, LONG_LIVED, STORE, Role
from ._objects import NUMBERS, SEQUENCES, Sort

Node = Any
SAME: Node = ["same"]

MAX_DEPTH = 8
MAX_VARIABLE_BYTES = 64 << 20
MAX_NUMBERS = 1 << 20
_UNSEEN = object()
_KEYS = NUMBERS | {str}


class Keep(IntEnum):
    CHANGES = 0
    NUMBERS = 1
    ALL = 2


class History:
    """What one path has held so far."""

    __slots__ = ("children", "first", "last", "varied", "version")

    def __init__(self) -> None:
        self.first: Any = _UNSEEN
        self.last: Any = None
        self.version = -1
        self.varied = False
        self.children: dict[object, History] = {}

    def child(self, key: object) -> "History":
        found = self.children.get(key)
        if found is None:
            found = self.children[key] = History()
        return found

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
    known: frozenset[int] = frozenset()  # ids of tensors that are saved as state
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
        for name, value in members.items():
            if depth == 0:
                self._budget = 1 << 30 if self.is_state else 200_000 if self.deep else 5_000
            node = self.encode(
                value, history.child(name), f"{path}.{name}" if path else name, keep, depth + 1
            )
            if node is not SAME:
                patch[name] = node
        return patch

    def encode(self, value: Any, history: History, path: str, keep: Keep, depth: int) -> Node:
        sort = _objects.sort_of(value)
        if sort is Sort.NUMBER:
            return _number(value) if keep or history.has_varied(value, self.late) else SAME
        if sort is Sort.STRING:
            return value if keep is Keep.ALL or history.has_varied(value, False) else SAME
        self._budget -= 1
        if sort is Sort.OPAQUE or depth > MAX_DEPTH or self._budget < 0:
            history.varied = True
            return SAME
        if sort is Sort.NUMPY_NUMBER:
            is_kept = keep or history.has_varied(value, self.late)
            return ["number", value.dtype.name, _number(value.item())] if is_kept else SAME
        if sort is Sort.TENSOR or sort is Sort.ARRAY:
            return self._tensor(value, history, path, keep)
        if keep is not Keep.ALL:
            if id(value) in self._visited:
                return SAME
            self._visited[id(value)] = (value, SAME)
        if sort is Sort.GENERATOR:
            self.generators[path] = value
            return ["generator", _randomness.recipe(value)]
        if sort is Sort.SEQUENCE:
            return self._sequence(value, history, path, keep, depth)
        if sort is Sort.MAPPING:
            return self._mapping(value, history, path, keep, depth)
        return self._object(value, sort, history, path, keep, depth)

    def _object(self, value: Any, sort: Sort, history: History, path: str, keep: Keep, depth: int) -> Node:
        if sort is Sort.SCHEDULER or (sort is Sort.MODULE and next(value.parameters(), None) is not None):
            self.roots.append(value)
            return SAME
        in_batch = keep is Keep.ALL and not self.is_state
        if sort is Sort.FUNCTION or sort is Sort.CLASS:
            enter = keep is Keep.CHANGES and _sites.is_user_module(value.__module__)
        elif sort is Sort.FOREIGN:
            enter = in_batch
        else:
            enter = (in_batch or keep is not Keep.ALL) and (self.deep or sort is not Sort.DATASET)
        if not enter:
            return SAME
        if in_batch and not isinstance(value, UserDict):
            keep, history = Keep.NUMBERS, History()  # its strings may be settings rather than data
        elif history.has_varied(type(value), self.late):
            keep = max(keep, Keep.NUMBERS)
        return self.members(_objects.members(value), history, path, keep, depth) or SAME

    def _tensor(self, value: Any, history: History, path: str, keep: Keep) -> Node:
        is_tensor = isinstance(value, torch.Tensor)
        if is_tensor and (
            id(value) in self.known or _memory.local_part(value) is None or _in_flight.holds(value)
        ):
            return SAME
        if is_tensor and value.grad_fn is not None and not (self.deep and keep is not Keep.ALL):
            return SAME
        if is_tensor and value.is_sparse:
            parts = {"indices": value._indices(), "values": value._values()}
            nodes = [
                self._tensor(part, history.child(name), f"{path}.{name}", keep)
                for name, part in parts.items()
            ]
            return ["sparse", *nodes, list(value.shape), value.is_coalesced()]
        flags = STORE | LONG_LIVED if self.is_state else STORE | BATCH if keep is Keep.ALL else STORE
        if not self.is_state and keep is not Keep.ALL:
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

    def _is_too_long(self, container: Any, keep: Keep) -> bool:
        return len(container) > (MAX_NUMBERS if keep is Keep.ALL else 2048 if self.deep else 64)

    def _children(
        self, items: Iterable[tuple[Any, Any]], history: History, path: str, keep: Keep, depth: int
    ) -> list[Node]:
        keep = max(keep, Keep.NUMBERS) if history.varied else keep
        before, history.children = history.children, {}
        nodes = []
        for key, item in items:
            child = history.children[key] = before.get(key) or History()
            nodes.append(self.encode(item, child, f"{path}[{key!r}]", keep, depth + 1))
        return nodes

    def _sequence(self, value: Any, history: History, path: str, keep: Keep, depth: int) -> Node:
        if len(value) > MAX_NUMBERS or (not self.deep and self._is_too_long(value, keep)):
            history.varied |= history.first is not _UNSEEN
            return SAME
        tag = next(tag for tag, kind in SEQUENCES.items() if isinstance(value, kind))
        items = list(value)
        if set(map(type, items)) <= NUMBERS:
            is_kept = keep or history.has_varied((tag, hash(tuple(items))), self.late)
            return [tag, list(map(_number, items))] if is_kept else SAME
        if self._is_too_long(items, keep) or tag == "set":
            return SAME
        varied = history.has_varied((tag, len(items)), self.late)
        nodes = self._children(enumerate(items), history, path, keep, depth)
        return [tag, nodes] if keep or varied or any(node is not SAME for node in nodes) else SAME

    def _mapping(self, value: Any, history: History, path: str, keep: Keep, depth: int) -> Node:
        if self._is_too_long(value, keep):
            return SAME
        items = list(dict.items(value))
        keys = tuple(key for key, _ in items)
        if not set(map(type, keys)) <= _KEYS:
            return SAME
        varied = history.has_varied(keys, self.late)
        nodes = self._children(items, history, path, keep, depth)
        if keep or varied or any(node is not SAME for node in nodes):
            return ["dict", list(zip(keys, nodes, strict=True))]
        return SAME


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
