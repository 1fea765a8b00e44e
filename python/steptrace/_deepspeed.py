"""Where a DeepSpeed engine keeps its state."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from . import _shards
from ._holder import Holder

# Attributes of a pipeline's engine that hold activations in transit, and are written before they are read.
SCRATCH = frozenset(("pipe_buffers", "pipe_recv_buf", "grad_layer", "_grad_layer_buf"))

# For each kind of optimizer that flattens: the master weights, the model's flat weights and its parameters.
_FLAT_GROUPS = (
    ("single_partition_of_fp32_groups", "bit16_groups_flat", "bit16_groups"),  # ZeRO-1 and 2
    ("fp32_groups_flat_partition", "bf16_groups_flat", "bf16_groups"),
    ("fp32_groups_flat", "fp16_groups_flat", "fp16_groups"),  # not partitioned
)
_STAGE_3 = "fp32_partitioned_groups_flat"

Piece = tuple[torch.Tensor, slice]


class Flat(NamedTuple):
    """What the inner optimizer updates: this rank's share of many parameters, in one tensor."""

    name: str
    master: torch.Tensor
    pieces: list[Piece]  # each parameter's place in it; the rest is padding


def _wrapper(engine: Any) -> dict[str, Any]:
    """The attributes of DeepSpeed's own optimizer, where it has put one around torch's."""
    optimizer = engine.optimizer
    return {} if optimizer is None or isinstance(optimizer, torch.optim.Optimizer) else vars(optimizer)


def optimizers(engine: Any) -> list[object]:
    """All that one update of the engine stands for. The first holds the moments."""
    own = _wrapper(engine)
    found = (own.get("optimizer", engine.optimizer), own.get("backup_optimizer"), engine.basic_optimizer)
    return [each for each in found if each is not None]


def _pieces_end_to_end(parameters: list[Any]) -> Iterator[Piece]:
    start = 0
    for each in parameters:
        yield each, slice(start, start + _shards.owned_length(each))
        start += each.partition_numel()


def _pieces_within(parameters: list[Any], first: int, length: int) -> Iterator[Piece]:
    """The parameters are views of one buffer, of which this rank has `length` elements from `first` on."""
    for each in parameters:
        start = each.storage_offset() - first
        yield each, slice(max(0, start), min(length, start + each.numel()))


def _flat(name: str, master: torch.Tensor, pieces: Iterator[Piece]) -> Flat:
    return Flat(name, master, [(each, place) for each, place in pieces if place.start < place.stop])


def flat_masters(engine: Any) -> list[torch.Tensor]:
    own = _wrapper(engine)
    return [master for key in (_STAGE_3, *(each[0] for each in _FLAT_GROUPS)) for master in own.get(key, ())]


def flats(prefix: str, engine: Any) -> Iterator[Flat]:
    own = _wrapper(engine)
    for index, master in enumerate(own.get(_STAGE_3, ())):
        yield _flat(f"{prefix}.master[{index}]", master, _pieces_end_to_end(own["fp16_groups"][index]))
    for masters, buffers, groups in _FLAT_GROUPS:
        for index, master in enumerate(own.get(masters, ())):
            rank = own["real_dp_process_group"][index].rank() if "real_dp_process_group" in own else 0
            first = own[buffers][index].storage_offset() + rank * master.numel()
            pieces = _pieces_within(own[groups][index], first, master.numel())
            yield _flat(f"{prefix}.master[{index}]", master, pieces)


def whole_masters(engine: Any) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Each parameter and its master weight, where the optimizer does not flatten them."""
    own = _wrapper(engine)
    for parameters, masters in zip(own.get("fp16_groups", ()), own.get("fp32_groups", ()), strict=False):
        yield from zip(parameters, masters, strict=True)


def _scaler(engine: Any) -> dict[str, Any]:
    own = _wrapper(engine)
    scaler = own.get("loss_scaler") or own.get("loss_scale_config")
    return {} if scaler is None else vars(scaler)


def scaler_holders(prefix: str, engine: Any) -> Iterator[Holder]:
    scaler, own = _scaler(engine), _wrapper(engine)
    if scaler:
        yield Holder(f"{prefix}.loss_scaler", dict(scaler), scaler.__setitem__)
    if "overflow" in own:
        yield Holder(f"{prefix}.optimizer", {"overflow": own["overflow"]}, own.__setitem__)


def loss_scale(engine: Any) -> float | None:
    """None unless it trains in float16."""
    scale = _scaler(engine).get("cur_scale")
    return float(scale) if scale is not None and engine.fp16_enabled() else None


def helpers(prefix: str, engine: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """The attributes of the objects that keep an engine's books."""
    own = _wrapper(engine)
    yield f"{prefix}.optimizer", own
    if "parameter_offload" in own:
        own = vars(own["parameter_offload"])
        yield f"{prefix}.parameter_offload", own
    if own.get("param_coordinator") is not None:
        yield f"{prefix}.param_coordinator", vars(own["param_coordinator"])
