"""Which operators have an fp64 result, and how much rounding each is entitled to."""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch

from ._operators import Operator

# Their results depend on the type's bits, on a rounded argument's side of an edge, on the order of equal
# indices, or on a sign that the algorithm is free to choose.
_MEANS_ANOTHER_THING = re.compile(
    r"aten\.(nextafter|frexp|nan_to_num|view_copy|as_strided|set_|lift_fresh|hist|round|floor_divide|remainder"
    r"|fmod|_?fake_quantize|_fused_moving_avg|_?upsample_nearest|_?unique|index_copy|max_unpool|_amp_"
    r"|_?linalg_(svd|eig|qr|lu|ldl|lstsq|det|slogdet|solve_ex)|geqrf|_?(cudnn|miopen|mkldnn)_rnn|_thnn_fused)"
)
_PUTS = re.compile(r"aten\.(_?(unsafe_)?index_put|put_?$|scatter_?$)")
_CONTRACTS = re.compile(r"mm$|mm_|conv|linear|attention")
# They may add one term at a time to a result of the operands' own type.
_ACCUMULATES = re.compile(
    r"index_(add|put|reduce)|scatter|embedding_bag|col2im|(embedding|pool|upsample|unfold).*backward"
)
# Their usual formulas subtract numbers as large as the input, or as 1, whatever the size of the result.
_CANCELS_INPUT = re.compile(r"gelu|softplus|mish|hardswish")
_CANCELS_ONE = re.compile(r"(c?elu|selu|binary_cross_entropy(_with_logits)?|_log_softmax)_?\.")
_MOST_GROWTH = 1024


def why_unjudged(operator: Operator, named: dict[str, Any]) -> str | None:
    if not operator.name.startswith("aten."):
        return "custom"
    if operator.is_random and named.get("dropout_p", 0 if "attention" in operator.name else 1) != 0:
        return "random"
    overwrites = _PUTS.match(operator.name) and not (named.get("accumulate") or named.get("reduce"))
    has_own_epsilon = "rms_norm" in operator.name and named.get("eps") is None
    if (
        overwrites
        or has_own_epsilon
        or named.get("rounding_mode")
        or _MEANS_ANOTHER_THING.match(operator.name)
    ):
        return "no fp64 form"
    return None


def roundoff(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 2


def permitted_roundoff(name: str, device: torch.device) -> float:
    """To which the job's switches let a float32 product round its operands; 0 if they do not."""
    if not _CONTRACTS.search(name):
        return 0
    backends: Any = torch.backends
    if device.type == "cuda":
        switch = backends.cudnn.conv if "conv" in name else backends.cuda.matmul
    else:
        switch = backends.mkldnn.conv if "conv" in name else backends.mkldnn.matmul
    return {"tf32": 2.0**-11, "bf16": 2.0**-8}.get(switch.fp32_precision, 0)


def _terms(func: Any, inputs: Sequence[torch.Tensor], output: torch.Tensor) -> float:
    """About how many terms are summed for one element. For a matrix product it is the inner size."""
    if torch.Tag.pointwise in func.tags or re.match(
        r"_foreach_(?!norm|powsum)|_fused_(ada|sgd)", func.__name__
    ):
        return 1
    largest, second = (sorted((each.numel() for each in inputs), reverse=True) * 2 + [1, 1])[:2]
    return max(1, largest / output.numel(), math.sqrt(largest * second / output.numel()))


def accumulates(func: Any) -> bool:
    return bool(_ACCUMULATES.search(func.__name__))


def hidden_term(func: Any, inputs: Sequence[torch.Tensor]) -> float:
    """The size of what the operator subtracts, where its sensitivity does not show it."""
    if _CANCELS_INPUT.match(func.__name__):
        return float(inputs[0].double().nan_to_num(0, 0, 0).abs().mean())
    return 1 if _CANCELS_ONE.match(func.__name__) else 0


def unit(func: Any, inputs: Sequence[torch.Tensor], output: torch.Tensor, coarsest: float) -> float:
    """Relative to the size of the terms: one rounding to the coarsest type, and those of a long sum.

    These mostly cancel, but add up where the terms are alike. Narrow types are summed in float32.
    """
    terms = _terms(func, inputs, output)
    summed_in = min(coarsest, roundoff(torch.float32))
    if accumulates(func):
        terms = max([terms, *(each.numel() for each in inputs if not each.is_floating_point())])
        summed_in = coarsest
    return coarsest + summed_in * min(math.sqrt(terms) - 1 + terms / 256, _MOST_GROWTH)


def floor(dtype: torch.dtype) -> float:
    """Errors below this come from underflow: of the result, or of a square on the way to it."""
    info = torch.finfo(dtype)
    return math.sqrt(info.tiny) if info.tiny < 1e-30 else info.tiny * info.eps
