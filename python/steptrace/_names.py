"""Which tensor of the training state goes by which name."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch

from . import _deepspeed, _replicas, _shards
from ._memo import Memo
from ._tree import Named, Tree


def _held(optimizer: torch.optim.Optimizer, flat_ids: set[int]) -> list[torch.Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"] if id(each) not in flat_ids]


class Names:
    """It holds ids, and places among a survey's tensors, so it serves every survey of the same identity."""

    def __init__(
        self,
        tree: Tree,
        modules: Named,
        tensors: list[Any],
        optimizers: Sequence[tuple[str, torch.optim.Optimizer]],
        engines: Sequence[Any],
    ) -> None:
        """Shards and master weights that the survey lacks are added to `tensors`."""
        displaced = _shards.displaced(modules)
        flat_ids = {id(master) for engine in engines for master in _deepspeed.flat_masters(engine)}
        self._place_of = {id(each): place for place, each in enumerate(tensors)}
        self._tensors = tensors
        self._name_of: dict[int, str] = {}
        for name, each in zip(tree.parameters, tensors, strict=False):
            self._add(name, displaced.get(id(each), each))
        for low, master in chain.from_iterable(map(_deepspeed.whole_masters, engines)):
            if id(low) in self._name_of:
                name = self._name_of[id(master)] = self._name_of[id(low)] + ".master"
                self._add(name, master)
        self.held: dict[str, dict[str, int]] = {}  # for each optimizer, its parameters' ids by their names
        for prefix, optimizer in optimizers:
            held = _held(optimizer, flat_ids)
            for index, each in enumerate(held):
                self._add(f"{prefix}.params[{index}]", each)
            self.held[prefix] = {self._name_of[id(each)]: id(each) for each in held}
        self.weights = list(self._name_of.values())
        self.weight_places = list(map(self._place_of.__getitem__, self._name_of))
        buffers = enumerate(tree.buffers, len(tree.parameters))
        self.buffer_places = [place for place, _ in buffers if tensors[place] is not None]
        self.buffers = [tree.buffers[place - len(tree.parameters)] for place in self.buffer_places]
        self.memo = Memo()
        self.ids = frozenset((*self._place_of, *flat_ids))
        self.may_be_replicated = bool(engines) or _replicas.are_possible(modules, tensors)
        self.may_be_displaced = _shards.has_groups(modules)
        self.is_lasting = not engines and not displaced  # their tensors come and go unseen by a survey
        del self._tensors

    def _add(self, name: str, tensor: torch.Tensor | None) -> None:
        """A tied weight keeps its first name."""
        if tensor is not None:
            self._name_of.setdefault(id(tensor), name)
            if self._place_of.setdefault(id(tensor), len(self._tensors)) == len(self._tensors):
                self._tensors.append(tensor)
