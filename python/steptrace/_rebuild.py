"""The results of collectives that only hand round what the ranks' snapshots hold.

FSDP2 and ZeRO-3 gather parameters, and DDP broadcasts buffers. Which tensors a call carries is read from the
frame that makes it, and is believed only if this rank's own snapshot then gives the bytes that it has.
"""

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from . import _native, _shards, _sites
from ._forms import Call
from ._native import Kind, Phase
from ._recorded import Recorded
from ._roots import Roots
from ._state import State

Carried = Iterable[tuple[torch.Tensor, int]]  # each tensor, and the length of its place with the padding
_MOST_FRAMES = 40  # between a framework's call and the dispatcher


def _partitions(parameters: Iterable[Any]) -> Carried:
    return [(each, _shards.partition_of(each).numel()) for each in parameters]  # type: ignore[union-attr]


# By the function's name: what it is sending, from its variables and the dtype.
_CARRIERS: dict[str, Callable[[Any, torch.dtype], Carried]] = {
    "foreach_all_gather": lambda own, _: [
        (each.sharded_param, each._sharded_param_data.numel()) for each in own["fsdp_params"]
    ],
    "_all_gather_dtype": lambda own, _: _partitions(own["params"]),
    "_all_gather_sequential": lambda own, _: _partitions([own["param"]]),
    "_allgather_param": lambda own, _: _partitions([own["param"]]),
    "_allgather_params_sequential": lambda own, _: _partitions([own["param"]]),
    "_allgather_params_coalesced": lambda own, _: _partitions([own["param_list"][own["param_idx"]]]),
    "_distributed_broadcast_coalesced": lambda own, dtype: [
        (each, each.numel()) for each in own["tensors"] if each.dtype == dtype
    ],
}


class Piece(NamedTuple):
    name: str
    length: int


class MissingShardError(Exception):
    pass


def _own_tensor(call: Call) -> torch.Tensor | None:
    """What this rank holds of the kind that the call hands round."""
    tensors = {"all_gather": call.sent, "broadcast": call.received}.get(call.form.name, list)()
    return tensors[0].data if len(tensors) == 1 and tensors[0].is_contiguous() else None


def _carried(dtype: torch.dtype) -> Carried:
    for frame in itertools.islice(_sites.stack(sys._getframe()), _MOST_FRAMES):
        if carrier := _CARRIERS.get(frame.f_code.co_name):
            try:
                return carrier(frame.f_locals, dtype)
            except (KeyError, AttributeError):  # another version of the framework
                break
    return []


class Rebuilder:
    def __init__(self, roots: Roots, rank: int) -> None:
        self._roots = roots
        self._rank = rank
        self._names: dict[int, str] = {}
        self._named_in = -1  # the step
        self._snapshots: dict[tuple[int, int], Recorded | None] = {}

    def _snapshot(self, step: int, rank: int) -> Recorded | None:
        if (step, rank) not in self._snapshots:
            self._snapshots[step, rank] = Recorded.look_up(Kind.SHARDS, f"{step} {rank}")
        return self._snapshots[step, rank]

    def pieces(self, call: Call) -> list[Piece] | None:
        """None unless the call carries state alone."""
        own = _own_tensor(call)
        carried = [] if own is None else list(_carried(own.dtype))
        if own is None or not carried or sum(length for _, length in carried) != own.numel():
            return None
        if self._named_in != _native.step() or any(id(each) not in self._names for each, _ in carried):
            self._names, self._named_in = State(self._roots).tensor_names(), _native.step()
        if any(id(each) not in self._names for each, _ in carried):
            return None
        return [Piece(self._names[id(each)], length) for each, length in carried]

    def _is_held(self, pieces: Sequence[Piece], step: int) -> bool:
        own = self._snapshot(step, self._rank)
        return own is not None and all(each.name in own.values for each in pieces)

    def _fill(self, part: torch.Tensor, pieces: Sequence[Piece], step: int, rank: int) -> None:
        snapshot = self._snapshot(step, rank)
        places = part.zero_().view(-1).split([each.length for each in pieces])
        for piece, place in zip(pieces, places, strict=True):
            is_there = snapshot is not None and piece.name in snapshot.values
            stored = snapshot.make_tensor(piece.name, "cpu") if snapshot and is_there else None
            if stored is None or stored.numel() > piece.length:
                raise MissingShardError(
                    f"{piece.name} is rebuilt from rank {rank}'s snapshot of step {step}, "
                    "which is missing or damaged"
                )
            place[: stored.numel()].copy_(stored.reshape(-1))

    def match(self, call: Call, phase: Phase) -> list[Piece] | None:
        """The pieces, if this step's snapshot gives this rank's. An update may change only the others'."""
        step = _native.step()
        is_possible = phase is not Phase.UPDATE and self._snapshot(step, self._rank) is not None
        own, pieces = _own_tensor(call), self.pieces(call) if is_possible else None
        if own is None or pieces is None or not self._is_held(pieces, step):
            return None
        expected = torch.empty(own.numel(), dtype=own.dtype, device=own.device)
        self._fill(expected, pieces, step, self._rank)
        return pieces if torch.equal(expected.view(torch.uint8), own.view(-1).view(torch.uint8)) else None

    def _write(self, call: Call, pieces: Sequence[Piece], step: int, members: Sequence[int]) -> None:
        received = [each.data for each in call.received()]
        if call.form.name == "broadcast":
            members = [members[call.peer]]
        length = sum(each.length for each in pieces)
        parts = list(received[0].view(len(members), length)) if len(received) == 1 else received
        for part, member in zip(parts, members, strict=True):
            self._fill(part, pieces, step, member)

    def deliver(self, call: Call, pieces: Sequence[Piece], members: Sequence[int]) -> None:
        self._write(call, pieces, _native.step(), members)

    def imitate(self, call: Call, step: int) -> bool:
        """Gives every member this rank's shards of a step, if the call gathers parameters."""
        pieces = self.pieces(call) if call.form.name == "all_gather" else None
        if pieces is None or not self._is_held(pieces, step):
            return False
        self._write(call, pieces, step, [self._rank] * call.group.size())
        return True
