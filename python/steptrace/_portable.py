"""Operators that run only on a GPU, in terms that a CPU can compute in any precision."""

import re
from collections.abc import Callable
from typing import Any

import torch

Named = dict[str, Any]
_ATTENTION = re.compile(r"_scaled_dot_product_(flash|efficient|cudnn)_attention(_backward)?")


def _attend(named: Named, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    if named.get("is_causal") and query.size(-2) != key.size(-2):
        raise NotImplementedError("kernels align such a mask in different ways")
    key, value = (each.repeat_interleave(query.size(-3) // each.size(-3), -3) for each in (key, value))
    scores = query @ key.mT * (query.size(-1) ** -0.5 if named.get("scale") is None else named["scale"])
    if named.get("attn_bias") is not None:
        scores = scores + named["attn_bias"]
    if named.get("is_causal"):
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    return torch.matmul(scores.softmax(-1), value)


def _attention(named: Named) -> tuple[torch.Tensor, ...]:
    return (_attend(named, named["query"], named["key"], named["value"]),)


def _attention_backward(named: Named) -> tuple[torch.Tensor, ...]:
    operands = [named[name].detach().requires_grad_() for name in ("query", "key", "value")]
    with torch.enable_grad():
        result = _attend(named, *operands)
    return torch.autograd.grad(result, operands, named.get("grad_out", named.get("grad_out_")))


def _batch_norm(named: Named) -> Any:
    return torch.native_batch_norm(*named.values())


def _batch_norm_backward(named: Named) -> Any:
    """cuDNN's `save_var` holds the inverse of the standard deviation."""
    names = ("grad_output", "input", "weight", "running_mean", "running_var", "save_mean", "save_var")
    operands = (named[name] for name in names)
    return torch.ops.aten.native_batch_norm_backward(*operands, True, named["epsilon"], [True] * 3)


def stand_in(name: str) -> Callable[[Named], Any] | None:
    """It takes the arguments by name, and returns the leading results; the rest are workspace."""
    if attention := _ATTENTION.fullmatch(name):
        return _attention_backward if attention[2] else _attention
    return {"cudnn_batch_norm": _batch_norm, "cudnn_batch_norm_backward": _batch_norm_backward}.get(name)
