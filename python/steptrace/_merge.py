"""Bringing live Python values to what a recorded tree says. It undoes python/core/encoder.h."""

import copy
import struct
from collections.abc import Callable
from typing import Any

import torch

from . import _in_flight, _objects, _randomness, _shards
from ._native import LONG_LIVED
from ._objects import SEQUENCES, Sort
from ._recorded import Recorded
from ._secrets import is_hidden

Node = Any
MISSING: Any = object()


class Merger:
    """Containers change in place, except in a batch: that may be the dataset's own, so it is copied."""

    def __init__(self, recorded: Recorded, deep: bool = False) -> None:
        self._recorded = recorded
        self._deep = deep
        self._tensors: dict[str, Any] = {}

    def members(
        self,
        live: dict[str, Any],
        patch: dict[str, Node],
        write: Callable[[str, Any], None],
        in_batch: bool = False,
    ) -> None:
        for name, node in patch.items():
            old = live.get(name, MISSING)
            new = self.merge(old, node, in_batch)
            if new is not old:
                write(name, new)

    def merge(self, live: Any, node: Node, in_batch: bool) -> Any:
        """The value to hold from now on: `live` itself if that is right, or all that can be done."""
        if isinstance(node, dict):
            return self._object(live, node, in_batch)
        if not isinstance(node, list):
            return live if type(live) is type(node) and (live == node or is_hidden(node)) else node
        tag = node[0]
        if tag in ("tensor", "array"):
            return self._tensor(live, node)
        if tag in SEQUENCES:
            return self._sequence(live, SEQUENCES[tag], node[1], in_batch)
        if tag == "dict":
            return self._mapping(live, node[1], in_batch)
        if tag == "sparse":
            return self._sparse(live, node)
        if tag == "nan":
            return struct.unpack("<d", bytes.fromhex(node[1]))[0]
        if tag == "number":
            import numpy

            return numpy.dtype(node[1]).type(self.merge(MISSING, node[2], in_batch))
        if tag == "generator" and _objects.sort_of(live) is not Sort.GENERATOR:
            return _randomness.make(node[1])
        return live

    def _object(self, live: Any, patch: dict[str, Node], in_batch: bool) -> Any:
        if live is MISSING or _objects.sort_of(live) in (Sort.NUMBER, Sort.STRING, Sort.OPAQUE, Sort.TENSOR):
            return live
        changes: dict[str, Any] = {}
        self.members(_objects.members(live), patch, changes.__setitem__, in_batch)
        target = copy.copy(live) if in_batch and changes else live
        for name, member in changes.items():
            _objects.set_member(target, name, member)
        return target

    def _sequence(self, live: Any, kind: Any, nodes: list[Node], in_batch: bool) -> Any:
        alike = isinstance(live, kind)
        olds = list(kind.__iter__(live)) if alike else []  # a subclass's own may shuffle
        padded = olds + [MISSING] * (len(nodes) - len(olds))
        items = [self.merge(old, node, in_batch) for old, node in zip(padded, nodes, strict=False)]
        unchanged = (
            alike and len(olds) == len(items) and all(a is b for a, b in zip(olds, items, strict=True))
        )
        if unchanged or any(item is MISSING for item in items):
            return live
        if alike and kind is tuple and len(olds) == len(items):
            return live._make(items) if hasattr(live, "_make") else type(live)(items)
        if not alike or in_batch or kind is tuple:
            return kind(items)
        live.clear()
        (live.update if kind is set else live.extend)(items)
        return live

    def _mapping(self, live: Any, pairs: list[tuple[Any, Node]], in_batch: bool) -> Any:
        olds = dict(live) if isinstance(live, dict) else {}
        if olds and any(is_hidden(key) for key, _ in pairs):
            return live
        merged = ((key, self.merge(olds.get(key, MISSING), node, in_batch)) for key, node in pairs)
        items = {key: item for key, item in merged if item is not MISSING}
        if not isinstance(live, dict):
            return items
        if olds.keys() == items.keys() and all(olds[key] is item for key, item in items.items()):
            return live
        target = copy.copy(live) if in_batch else live
        target.clear()
        for key, item in items.items():
            target[key] = item
        return target

    def _sparse(self, live: Any, node: Node) -> Any:
        is_sparse = isinstance(live, torch.Tensor) and live.is_sparse
        olds = (live._indices(), live._values()) if is_sparse else (MISSING, MISSING)
        indices, values = (self.merge(old, part, False) for old, part in zip(olds, node[1:3], strict=True))
        if indices is MISSING or values is MISSING or (indices is olds[0] and values is olds[1]):
            return live
        return torch.sparse_coo_tensor(indices, values, node[3], is_coalesced=node[4], check_invariants=False)

    def _tensor(self, live: Any, node: Node) -> Any:
        recorded, name = self._recorded, node[1]
        alike = _objects.sort_of(live) is (Sort.TENSOR if node[0] == "tensor" else Sort.ARRAY)
        if name not in recorded.values or _in_flight.holds(live) or (alike and recorded.matches(name, live)):
            return live
        in_graph = isinstance(live, torch.Tensor) and live.grad_fn is not None
        if in_graph and not self._deep:  # replacing it would cut the graph that this step is building
            return live
        if name not in self._tensors:
            is_trained = isinstance(live, torch.Tensor) and live.requires_grad and not in_graph
            in_place = alike and (is_trained or recorded.values[name].flags & LONG_LIVED)
            if in_place and recorded.overwrite(name, live):
                self._tensors[name] = live
            elif node[0] == "tensor":
                self._tensors[name] = _shards.distribute_like(live, recorded.make_tensor(name, node[2]))
            else:
                self._tensors[name] = recorded.make_array(name)
        if self._tensors[name] is None:
            return live
        recorded.note(name)
        return self._tensors[name]
