"""DeepSpeed's flat master weights and moments, saved piece by piece under their parameters' names.

The padding between the pieces is left out, since under ZeRO-3 it is uninitialised memory.
"""

from collections.abc import Iterator
from typing import Any

import torch

from ._core import encode_whole
from ._deepspeed import Flat
from ._entry import Value
from ._holder import Holder
from ._merge import Merger
from ._native import LONG_LIVED, STORE, Role
from ._recorded import Recorded

_IN_PIECES = "in pieces of "  # and a dtype: stands for a flat moment in the tree of its optimizer's state


class FlatState:
    def __init__(self, flat: Flat, names: list[str], optimizers: list[tuple[str, Any]]) -> None:
        """`names` are those of the pieces' parameters."""
        self.flat = flat
        self._names = names
        self._optimizers = optimizers

    def _is_flat(self, moment: object) -> bool:
        return isinstance(moment, torch.Tensor) and moment.shape == self.flat.master.shape

    def _tensors(self) -> Iterator[tuple[Role, str, str, torch.Tensor]]:
        """With the text that goes before and after a parameter's name."""
        yield Role.WEIGHT, "", ".master", self.flat.master.data
        for prefix, optimizer in self._optimizers:
            for key, moment in optimizer.state.get(self.flat.master, {}).items():
                if self._is_flat(moment):
                    yield Role.MOMENT, f"{prefix}.state.", f"[{key!r}]", moment.data

    def _pieces(self) -> list[Value]:
        return [
            Value(before + name + after, role, tensor[place], STORE | LONG_LIVED)
            for role, before, after, tensor in self._tensors()
            for name, (_, place) in zip(self._names, self.flat.pieces, strict=True)
        ]

    def _outline(self, prefix: str, optimizer: Any) -> Holder:
        moments = {
            key: f"{_IN_PIECES}{each.dtype}" if self._is_flat(each) else each
            for key, each in optimizer.state.get(self.flat.master, {}).items()
        }
        return Holder(f"{prefix}.state.{self.flat.name}", {"moments": moments}, lambda name, value: None)

    def observe(self) -> list[Value]:
        outlines = (encode_whole(self._outline(*each), Role.MOMENT) for each in self._optimizers)
        return self._pieces() + [value for values in outlines for value in values]

    def _fill_in(self, outlined: object, live: object) -> object:
        if not (isinstance(outlined, str) and outlined.startswith(_IN_PIECES)):
            return outlined
        dtype = getattr(torch, outlined.rpartition(".")[2])
        return live if self._is_flat(live) else torch.zeros_like(self.flat.master.data, dtype=dtype)

    def _clear_padding(self, tensor: torch.Tensor) -> None:
        end = 0
        for start, stop in sorted((place.start, place.stop) for _, place in self.flat.pieces):
            tensor[end:start].zero_()
            end = stop
        tensor[end:].zero_()

    def restore(self, recorded: Recorded, merger: Merger) -> None:
        for prefix, optimizer in self._optimizers:
            outline = self._outline(prefix, optimizer)
            outline.restore(recorded, merger)
            live = optimizer.state.pop(self.flat.master, {})
            moments = {
                key: self._fill_in(each, live.get(key)) for key, each in outline.members["moments"].items()
            }
            if moments:
                optimizer.state[self.flat.master] = moments
        for piece in self._pieces():
            recorded.bring_back(piece.name, piece.content)
        for *_, tensor in self._tensors():
            self._clear_padding(tensor)
