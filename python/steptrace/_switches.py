"""The global switches that decide how an operator computes."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ._tape_codec import named

Switch = tuple[Callable[[], Any], Callable[[Any], object]]
_MOST_THREADS = 4096
_PRECISIONS = [(backend, op) for backend in ("cuda", "mkldnn") for op in ("matmul", "conv", "rnn")]


def _attribute(owner: object, name: str) -> Switch:
    return partial(getattr, owner, name), lambda value: setattr(owner, name, bool(value))


def _precision(backend: str, op: str) -> Switch:
    get, put = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    return partial(get, backend, op), partial(put, backend, op)


_SWITCHES: dict[str, Switch] = {
    "threads": (torch.get_num_threads, lambda count: torch.set_num_threads(min(count, _MOST_THREADS))),
    "grad": (torch.is_grad_enabled, torch._C._set_grad_enabled),
    "default dtype": (
        lambda: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda name: torch.set_default_dtype(named("dtype", name)),
    ),
    "deterministic": (
        lambda: [
            torch._C._get_deterministic_algorithms(),
            torch._C._get_deterministic_algorithms_warn_only(),
        ],
        lambda pair: torch._C._set_deterministic_algorithms(pair[0], warn_only=pair[1]),
    ),
    "deterministic fill": (
        torch._C._get_deterministic_fill_uninitialized_memory,
        torch._C._set_deterministic_fill_uninitialized_memory,
    ),
    "flush denormal": (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    "mkldnn": _attribute(torch.backends.mkldnn, "enabled"),
    **{
        f"cudnn.{name}": _attribute(torch.backends.cudnn, name)
        for name in ("enabled", "benchmark", "deterministic")
    },
    **{
        f"cublas.{name}": _attribute(torch.backends.cuda.matmul, f"allow_{name}")
        for name in (
            "fp16_reduced_precision_reduction",
            "bf16_reduced_precision_reduction",
            "fp16_accumulation",
        )
    },
    **{f"float32 {backend}.{op}": _precision(backend, op) for backend, op in _PRECISIONS},
}


def observe() -> dict[str, Any]:
    return {name: get() for name, (get, _) in _SWITCHES.items()}


def apply(values: dict[str, Any]) -> None:
    for name, (get, put) in _SWITCHES.items():
        # Setting the threads also fixes MKL's, which is why equal values are left alone.
        if name in values and get() != values[name]:
            put(values[name])
