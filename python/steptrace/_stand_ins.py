"""Made-up results of collectives: those that they would have if every peer sent what this rank does."""

import sys
from collections.abc import Callable

import torch

from . import _sites
from ._forms import Call
from ._native import Phase

_OF_OBJECTS = ("broadcast_object_list", "scatter_object_list")
_AGREEMENTS: dict[str, Callable[[list[int]], object]] = {
    "assert_lst_len_same_as_other_ranks": len,
    "get_lst_from_rank0": list,
}


def is_beyond_guessing(call: Call) -> bool:
    """This rank has nothing like a pickle, or another stage's message, to put in its place."""
    if call.form.name not in ("broadcast", "scatter") or call.is_root():
        return call.form.name == "recv"
    return any(frame.f_code.co_name in _OF_OBJECTS for frame in _sites.stack(sys._getframe()))


def _tile(target: torch.Tensor, source: torch.Tensor) -> None:
    if source.numel() == 0:
        target.zero_()
        return
    copies = source.reshape(-1).repeat(-(-target.numel() // source.numel()))
    target.copy_(copies[: target.numel()].view(target.shape))


def _own_parts(call: Call, sent: list[torch.Tensor], outputs: int) -> list[torch.Tensor]:
    """Of what is to be scattered, which is one tensor for each output or for each member."""
    size, own = call.group.size(), call.group.rank()
    if len(sent) == outputs:
        return [each.reshape(size, each.numel() // size)[own] for each in sent]
    return sent[own::size]


def _is_in_place(target: torch.Tensor, source: torch.Tensor) -> bool:
    return bool(target.untyped_storage().data_ptr() == source.untyped_storage().data_ptr())


def _agree(received: list[torch.Tensor]) -> None:
    """ZeRO-3 asks for rank 0's order of modules, to assert that it is its own."""
    for frame in _sites.stack(sys._getframe(1)):
        if received and (measure := _AGREEMENTS.get(frame.f_code.co_name)):
            received[0].copy_(torch.tensor(measure(frame.f_locals["lst"]), device="cpu"))


def answer(call: Call, phase: Phase) -> None:
    name = call.form.name
    sent, received = [each.data for each in call.sent()], [each.data for each in call.received()]
    if name == "broadcast":
        _agree(received)
    if name in ("reduce_scatter", "scatter") and sent:
        sent = _own_parts(call, sent, len(received))
    for index, target in enumerate(received if name not in ("all_reduce", "reduce", "broadcast") else ()):
        source = sent[index % len(sent)] if sent else target.new_empty(0)
        # After its update, ZeRO gathers into the weights themselves. The old ones are the better guess.
        if not (name == "all_gather" and phase is Phase.UPDATE and _is_in_place(target, source)):
            _tile(target, source)
    for target in received if call.reduction() == b"sum" else ():
        if target.dtype is not torch.bool:
            target.mul_(call.group.size())
