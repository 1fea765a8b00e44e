"""What each of c10d's operators sends and receives. Their schemas do not say."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ._native import FROM_PEER, TO_PEER, WITH_ALL


class Form(NamedTuple):
    """The numbers are positions among the operator's arguments."""

    name: str
    sent: int | None
    received: int | None
    sized_by: int | None  # the argument whose elements all members must agree on
    direction: int = WITH_ALL


_ALL_REDUCE = Form("all_reduce", 0, 0, 0)
_ALL_GATHER = Form("all_gather", 1, 0, 0)
_REDUCE_SCATTER = Form("reduce_scatter", 1, 0, 1)
_ALL_TO_ALL = Form("all_to_all", 1, 0, None)
_GATHER = Form("gather", 1, 0, 1)
_RECEIVE = Form("recv", None, 0, 0, FROM_PEER)
FORMS = {
    "allreduce_": _ALL_REDUCE,
    "allreduce_coalesced_": _ALL_REDUCE,
    "allgather_": _ALL_GATHER,
    "_allgather_base_": _ALL_GATHER,
    "allgather_coalesced_": _ALL_GATHER,
    "allgather_into_tensor_coalesced_": _ALL_GATHER,
    "reduce_scatter_": _REDUCE_SCATTER,
    "_reduce_scatter_base_": _REDUCE_SCATTER,
    "reduce_scatter_tensor_coalesced_": _REDUCE_SCATTER,
    "alltoall_": _ALL_TO_ALL,
    "alltoall_base_": _ALL_TO_ALL,
    "broadcast_": Form("broadcast", 0, 0, 0),
    "reduce_": Form("reduce", 0, 0, 0),
    "gather_": _GATHER,
    "gather_into_tensor_": _GATHER,
    "scatter_": Form("scatter", 1, 0, 0),
    "barrier": Form("barrier", None, None, None),
    "monitored_barrier_": Form("monitored_barrier", None, None, None),
    "send": Form("send", 0, None, 0, TO_PEER),
    "recv_": _RECEIVE,
    "recv_any_source_": _RECEIVE,
}
_REDUCTIONS = (b"sum", b"avg", b"product", b"min", b"max", b"band", b"bor", b"bxor", b"sum")


def flatten(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from flatten(each)


def spell(ranks: Sequence[int]) -> str:
    """As in "0-3,8"."""
    runs = itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    spans = ([rank for _, rank in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def work_of(result: Any) -> Any:
    """From what an operator returned, or from the end of a batch. It may be None."""
    boxed = result[-1] if isinstance(result, tuple) else result
    return torch.distributed.Work.unbox(boxed) if isinstance(boxed, torch.ScriptObject) else boxed


class Call:
    def __init__(self, form: Form, parameters: Sequence[str], args: Sequence[Any], results: int = 1) -> None:
        self._results = results
        self.form = form
        self._args = args
        named = dict(zip(parameters, args, strict=False))
        self.group = torch.distributed.ProcessGroup.unbox(named["process_group"])
        self.peer: int = named.get("root_rank", named.get("dst", named.get("src", -1)))
        self.tag: int = named.get("tag", 0)
        self.sample = next(flatten(args[:2]), None)
        self._reduction = named.get("reduce_op")

    def _tensors(self, position: int | None) -> list[torch.Tensor]:
        return [] if position is None else list(flatten(self._args[position]))

    def is_root(self) -> bool:
        return bool(self.group.rank() == self.peer)

    def sent(self) -> list[torch.Tensor]:
        return [] if self.form.name == "broadcast" and not self.is_root() else self._tensors(self.form.sent)

    def received(self) -> list[torch.Tensor]:
        if self.form.name in ("broadcast", "reduce") and self.is_root() == (self.form.name == "broadcast"):
            return []
        return self._tensors(self.form.received)

    def outputs(self) -> list[torch.Tensor]:
        """What its work's future holds."""
        return self._tensors(0)

    def result_with(self, work: Any) -> Any:
        """What its operator returns."""
        return (None, work.boxed(), (self._args[0], work.boxed()))[self._results]

    def count(self) -> int:
        tensors = self._tensors(self.form.sized_by)
        return sum(each.numel() for each in tensors) if tensors else -1

    def dtype(self) -> torch.dtype | None:
        has_data = self.form.sent is not None or self.form.received is not None
        return self.sample.dtype if has_data and self.sample is not None else None

    def reduction(self) -> bytes | None:
        number = -1 if self._reduction is None else self._reduction.op()
        return _REDUCTIONS[number] if 0 <= number < len(_REDUCTIONS) else None
