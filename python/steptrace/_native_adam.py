"""DeepSpeed's Adam kernels, which bypass the dispatcher and on the CPU keep state in C++.

That state is each beta to the power of the step. It is a running product in float32, and is computed
afresh, with other rounding, only when the betas change or the step jumps. Nothing reads it out, so we
follow the calls and repeat them on a dummy.
"""

import functools
import struct
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ._guard import guarded
from ._holder import Holder

Kernel = Callable[..., Any]
RunKernel = Callable[[str, tuple[str, ...], tuple[Any, ...], Callable[[], Any]], Any]

_CPU_ADAM = ("step", "lr", "beta1", "beta2", "eps", "weight_decay", "bias_correction")
_FUSED_ADAM = ("lr", "beta1", "beta2", "eps", "step", "adam_w_mode", "bias_correction", "weight_decay")
_MOMENTS = ("exp_avg", "exp_avg_sq")
_NEGLIGIBLE = 2.0**-27  # 1 minus a power below this is 1 in float32, however the power was rounded


def _as_float32(*betas: float) -> list[float]:
    return list(struct.unpack("2f", struct.pack("2f", *betas)))


def _dummies() -> list[torch.Tensor]:
    return [torch.zeros(1, dtype=torch.float32, device="cpu") for _ in range(4)]


class Powers:
    def __init__(self, betas: tuple[float, float], advance: Callable[[int, float, float], object]) -> None:
        self._advance = advance
        # The powers were last computed afresh for the step `since`.
        self._state: dict[str, Any] = {"betas": _as_float32(*betas), "since": 0, "step": 0}

    @guarded
    def note(self, step: int, beta1: float, beta2: float) -> None:
        state, betas = self._state, _as_float32(beta1, beta2)
        goes_on = betas == state["betas"] and step - state["step"] in (0, 1)
        self._state = {"betas": betas, "since": state["since"] if goes_on else int(step), "step": int(step)}

    def holder(self, name: str) -> Holder:
        """Its one member is a tuple, so that a restore replaces it and does not change it in place."""
        state = self._state
        return Holder(name, {"powers": (state["since"], state["step"], *state["betas"])}, self._reach)

    def _reach(self, _: str, wanted: tuple[int, int, float, float]) -> None:
        since, step, *betas = wanted
        self._advance(1, 0.0, 0.0)  # other betas, so that the next call starts afresh
        for each in range(step if max(betas) ** step < _NEGLIGIBLE else since, step + 1):
            self._advance(each, *betas)
        self._state = {"betas": betas, "since": since, "step": step}


class _Extension:
    """Stands in for the compiled module of one DeepSpeedCPUAdam."""

    def __init__(self, module: Any, powers: Powers, run: RunKernel) -> None:
        self._module, self._powers, self._run = module, powers, run

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_module"), name)

    def adam_update(self, number: int, *args: Any) -> Any:
        self._powers.note(args[0], args[2], args[3])
        call = functools.partial(self._module.adam_update, number, *args)
        return self._run("deepspeed.cpu_adam", (*_CPU_ADAM, "params", "grads", *_MOMENTS), args, call)


_of_optimizer: weakref.WeakKeyDictionary[object, Powers] = weakref.WeakKeyDictionary()
_of_mode: dict[int, Powers] = {}  # FusedAdam's kernel for the CPU has one state for Adam and one for AdamW


def follow_cpu_adam(optimizer: Any, run: RunKernel) -> None:
    module, number, dummies = optimizer.ds_opt_adam, optimizer.opt_id, _dummies()

    def advance(step: int, beta1: float, beta2: float) -> None:
        module.adam_update(number, step, 0.0, beta1, beta2, 1.0, 0.0, False, *dummies)

    powers = _of_optimizer[optimizer] = Powers(optimizer.defaults["betas"], advance)
    optimizer.ds_opt_adam = _Extension(module, powers, run)


def follow_fused_adam(optimizer: Any, run: RunKernel) -> None:
    kernel, mode, flag = optimizer.multi_tensor_adam, optimizer.adam_w_mode, optimizer._dummy_overflow_buf
    dummies = [[each] for each in _dummies()]

    def advance(step: int, beta1: float, beta2: float) -> None:
        kernel(1, flag, dummies, 0.0, beta1, beta2, 1.0, step, mode, 0, 0.0)

    powers = _of_mode.setdefault(mode, Powers((0.0, 0.0), advance))

    def multi_tensor_adam(chunk: int, skip: Any, tensors: list[Any], *args: Any) -> Any:
        powers.note(args[4], args[1], args[2])
        call = functools.partial(kernel, chunk, skip, tensors, *args)
        return run(
            "deepspeed.fused_adam", ("grads", "params", *_MOMENTS, *_FUSED_ADAM), (*tensors, *args), call
        )

    if flag.is_cpu:
        _of_optimizer[optimizer] = powers
    optimizer.multi_tensor_adam = multi_tensor_adam


def holders(name: str, optimizer: object) -> list[Holder]:
    powers = _of_optimizer.get(optimizer)
    return [] if powers is None else [powers.holder(f"{name}.kernel")]
