"""Adds a note to each event: its error against fp64, and sketches by which two runs' tensors compare."""

import functools
import json
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from . import _memory, _operators, _precision, _referee, _reference
from ._entry import Value
from ._native import Role
from ._observers import Observer, Seen

_BUCKETS = 31
_CHUNK = _BUCKETS * 4096


@functools.cache
def _signs(device: torch.device) -> torch.Tensor:
    """From integer arithmetic, so that every machine and version has the same."""
    bits = torch.arange(_CHUNK, device="cpu")
    for _ in range(3):
        bits = (bits ^ bits >> 15) * 0x2C1B3C6D & 0xFFFFFFFF
    return (1 - 2 * (bits >> 31)).to(device, torch.float64)


def sketch(tensor: torch.Tensor) -> list[float]:
    """Signed sums of the finite elements. Two sketches are about as far apart as their tensors."""
    signs = _signs(tensor.device)
    total = signs.new_zeros(_BUCKETS)
    for index, part in enumerate(tensor.detach().reshape(-1).split(_CHUNK)):
        signed = part.double().nan_to_num(0, 0, 0) * signs[: len(part)]
        padded = torch.constant_pad_nd(signed, (0, -len(part) % _BUCKETS))
        total += padded.view(-1, _BUCKETS).sum(0) * signs[index % _CHUNK]
    return total.nan_to_num()[: tensor.numel()].tolist()


def _is_plain(tensor: torch.Tensor) -> bool:
    """Sharding frameworks free the memory of tensors that live on."""
    has_bytes = _memory.local_part(tensor) is tensor and (
        not tensor.numel() or tensor.untyped_storage().size()
    )
    return bool(has_bytes) and not tensor.is_complex() and not tensor.is_quantized


def _has_numbers(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and _is_plain(tensor) and tensor.numel() > 0


def _sketches(operands: Iterable[tuple[bytes, int, torch.Tensor]]) -> dict[str, list[float]]:
    return {f"{label.decode()} {item}": sketch(each) for label, item, each in operands if _has_numbers(each)}


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True)


class Gauge(Observer):
    def __init__(self) -> None:
        self._pending: dict[int, tuple[dict[str, Any], Any]] = {}  # by ordinal: the note, and the inputs

    def before(self, event: Seen) -> None:
        if event.is_exchange or event.operator.allocates or event.operator.resizes:
            return
        read = (
            (argument.label, item, tensor)
            for argument, value in event.bound
            for item, tensor in _operators.tensors_in(value)
            if argument.is_read
        )
        note: dict[str, Any] = {"reads": _sketches(read)}
        arguments = event.args, event.kwargs
        why = _precision.why_unjudged(event.operator, {each.name: value for each, value in event.bound})
        if event.func is None:
            why = "compiled, or applied as data"
        elif not all(_is_plain(each) for each in tree_leaves(arguments) if torch.is_tensor(each)):
            why = why or "no fp64 form"
        inputs = None if why else tree_map_only(torch.Tensor, _copy, arguments)
        self._pending[event.ordinal] = note | ({"unjudged": why} if why else {}), inputs

    def after(self, event: Seen, result: Any) -> None:
        if event.ordinal not in self._pending:
            return
        note, inputs = self._pending.pop(event.ordinal)
        scratch = {b"result %d" % index for index in event.operator.scratch_results}
        results = _operators.outputs(event.bound, result)
        written = [each for each in results if each[0] not in scratch and _has_numbers(each[2])]
        note["writes"] = _sketches(written)
        if not written:
            note.setdefault("unjudged", "integer results")
        elif inputs is not None and event.func is not None:
            outputs = {(label, item): _copy(tensor) for label, item, tensor in written}
            permitted = _precision.permitted_roundoff(event.operator.name, written[0][2].device)
            args, kwargs = inputs
            note |= _referee.measure(_reference.Call(event.func.__name__, args, kwargs, outputs, permitted))
        event.entry.add([Value("rounding", Role.NOTE, json.dumps(note))])

    def failed(self, event: Seen, error: BaseException) -> None:
        self._pending.pop(event.ordinal, None)


def observer() -> Observer:
    return Gauge()
