"""Measures an operator's results against its fp64 results, in units of rounding error.

docs/rounding.md defines the unit.
"""

import math
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map

from . import _operators, _portable, _precision

Place = tuple[bytes, int]  # an operand's label, and its position in a list or -1
Outputs = dict[Place, torch.Tensor]
Figures = dict[str, Any]

_SAMPLES = (2, 8)  # of the sensitivity: at first, and where the error then looks large
_DOUBTFUL = 4
_LEAST_FOR_BIAS = 1024
_BOUNDLESS = 1e30


class Call(NamedTuple):
    """Its tensors are copies on the host."""

    name: str  # within aten, with the overload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: Outputs  # the floating-point ones
    permitted: float  # see _precision.permitted_roundoff


class _Reference:
    def __init__(self, call: Call) -> None:
        self._call = call
        name, _, overload = call.name.partition(".")
        self.func = getattr(getattr(torch.ops.aten, name), overload)
        self._stand_in = _portable.stand_in(name)
        self._random = torch.Generator().manual_seed(0)
        self.inputs = [each for each in tree_leaves((call.args, call.kwargs)) if torch.is_tensor(each)]
        floats = [each for each in (*self.inputs, *call.outputs.values()) if each.is_floating_point()]
        self.coarsest = max(call.permitted, *(_precision.roundoff(each.dtype) for each in floats))
        self.exact = self._compute(0)
        self._samples: list[Outputs] = []

    def _widen(self, value: Any, shake: float) -> Any:
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            wide = value.to(torch.float64, copy=True)
            return wide.addcmul_(wide.clone(), self._noise(wide.shape), value=shake) if shake else wide
        if isinstance(value, float) and shake and not value.is_integer():
            return value * (1 + min(shake, _precision.roundoff(torch.float32)) * float(self._noise(())))
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return torch.float64
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def _noise(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.randn(shape, generator=self._random, dtype=torch.float32)

    def _compute(self, shake: float) -> Outputs:
        operator = _operators.describe(self.func)
        assert operator is not None
        args, kwargs = tree_map(lambda each: self._widen(each, shake), (self._call.args, self._call.kwargs))
        bound = operator.bind(args, kwargs)
        named = {argument.name: value for argument, value in bound}
        named |= {name: False for name in ("half_to_float", "pin_memory") if name in named}
        if self._stand_in:
            result = self._stand_in(named)
            result = (*result, None)  # so that they are numbered
        else:
            values = list(named.values())
            result = self.func(*values[: len(args)], **{name: named[name] for name in kwargs})
        return {(label, item): tensor for label, item, tensor in _operators.outputs(bound, result)}

    def sensitivity(self, place: Place, samples: int) -> torch.Tensor:
        """How far each element moves when the inputs move by one rounding, divided by that rounding."""
        while len(self._samples) < samples:
            try:
                self._samples.append(self._compute(self.coarsest))
            except RuntimeError:  # an input left the operator's domain
                self._samples.append(self.exact)
        exact = self.exact[place]
        moves = (each[place] - exact for each in self._samples if each[place].shape == exact.shape)
        squares = sum((each.nan_to_num(0, 0, 0).square() for each in moves), torch.zeros_like(exact))
        return (squares / len(self._samples)).sqrt() / self.coarsest

    def may_overflow(self, dtype: torch.dtype) -> bool:
        """Whether a sound kernel could meet a non-finite number on its way to a finite result."""
        sizes = (each.double().square().sum() for each in self.inputs if each.is_floating_point())
        return not all(size < torch.finfo(dtype).max for size in sizes)


def _compare(reference: _Reference, place: Place, output: torch.Tensor, samples: int) -> Figures:
    exact, got = reference.exact[place].double(), output.double()
    counts = exact.abs() < torch.finfo(output.dtype).max / 2
    if not got[counts].isfinite().all():
        if not reference.may_overflow(output.dtype):
            return {"error": _BOUNDLESS, "relative": _BOUNDLESS, "bias": 0}
        counts &= got.isfinite()
    exact, error = exact[counts], (got - exact)[counts]
    if not len(exact):
        return {"error": 0, "relative": 0, "bias": 0}
    moved = reference.sensitivity(place, samples)[counts]
    unit = _precision.unit(reference.func, reference.inputs, output, reference.coarsest)
    floor = _precision.floor(output.dtype)
    typical = max(float(exact.norm()), float(moved.norm())) / math.sqrt(len(exact))
    typical = max(typical, _precision.hidden_term(reference.func, reference.inputs))
    units = error.abs() / (unit * (torch.maximum(exact.abs(), moved) + typical) + floor)
    norm = float(exact.norm()) + floor
    # In a narrow type a small error hides among the roundings, but unlike them it does not average out.
    is_narrow = reference.coarsest > _precision.roundoff(torch.float32) and len(exact) >= _LEAST_FOR_BIAS
    has_bias = is_narrow and not _precision.accumulates(reference.func)
    scale = (unit * typical + floor) * math.sqrt(len(exact))
    return {
        "error": min(_BOUNDLESS, float(units.nan_to_num(0).max())),
        "relative": min(_BOUNDLESS, float(error.norm()) / norm),
        "condition": min(_BOUNDLESS, float(moved.norm()) / norm),
        "bias": min(_BOUNDLESS, abs(float(error @ exact)) / norm / scale) if has_bias else 0,
    }


def _measure_output(reference: _Reference, place: Place, output: torch.Tensor) -> Figures:
    for samples in _SAMPLES:
        figures = _compare(reference, place, output, samples)
        if figures["error"] < _DOUBTFUL:
            break
    return figures | {"output": place[0].decode() + (f"[{place[1]}]" if place[1] >= 0 else "")}


def measure(call: Call) -> Figures:
    """The figures of the worst output, or why there are none."""
    try:
        reference = _Reference(call)
    except (RuntimeError, TypeError, ValueError, IndexError):  # no kernel for this type, or for a CPU
        return {"unjudged": "no fp64 form"}
    measured = [
        _measure_output(reference, place, output)
        for place, output in call.outputs.items()
        if place in reference.exact and reference.exact[place].shape == output.shape
    ]
    if not measured:
        return {"unjudged": "no fp64 form"}
    overall = {name: max(each.get(name, 0) for each in measured) for name in ("bias", "condition")}
    return max(measured, key=lambda each: each["error"]) | overall | {"roundoff": reference.coarsest}
