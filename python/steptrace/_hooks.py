"""The places in torch where the adapter listens. Each wrapper calls the original exactly once."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ._gradients import Gradients
from ._guard import hide_from_compiler
from ._native import Phase
from ._rank import Rank

Original = Callable[..., Any]
rank: Rank
gradients: Gradients


def replace(owner: object, name: str, wrap: Callable[[Original], Original]) -> None:
    original = getattr(owner, name)
    wrapper = functools.wraps(original)(wrap(original))
    hide_from_compiler(wrapper, callees_too=False)
    setattr(owner, name, wrapper)


def run_inside(phase: Phase, original: Original, args: Any, kwargs: dict[str, Any]) -> Any:
    rank.inside = phase
    try:
        return original(*args, **kwargs)
    finally:
        rank.inside = None
        rank.lines.resume()


def enter() -> bool:
    """Whether this call is the training thread's own, and not part of another that we know of."""
    if not rank.is_outermost():
        return False
    rank.lines.pause()
    return True


def wrap_module_call(original: Original) -> Original:
    def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or rank.inside is not None:
            return original(module, *args, **kwargs)
        if not enter() and not (rank.may_take_over() and torch.is_grad_enabled()):
            return original(module, *args, **kwargs)
        args, kwargs = rank.before_model(module, args, kwargs) or (args, kwargs)
        if not rank.is_outermost():
            return original(module, *args, **kwargs)
        return run_inside(Phase.FORWARD, original, (module, *args), kwargs)

    return call


def wrap_scale(original: Original) -> Original:
    def scale(scaler: Any, /, *args: Any, **kwargs: Any) -> Any:
        scaled = original(scaler, *args, **kwargs)
        loss = (*args, *kwargs.values())[0]
        if not is_compiling() and isinstance(scaled, torch.Tensor) and scaled is not loss:
            rank.note_scaled(scaled, loss)
        return scaled

    return scale


def run_backward(losses: Any, original: Original, args: Any, kwargs: dict[str, Any]) -> Any:
    rank.before_backward(losses)
    result = run_inside(Phase.BACKWARD, original, args, kwargs)
    rank.after_backward()
    return result


def _wrap_backward(original: Original) -> Original:
    def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not enter():
            return original(tensors, *args, **kwargs)
        return run_backward(tensors, original, (tensors, *args), kwargs)

    return backward


def _wrap_step(original: Original, ends_step: bool = True) -> Original:
    """For Optimizer.step, and for GradScaler.step, which may skip the update and is ended by update()."""

    def step(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not enter():
            return original(*args, **kwargs)
        optimizer = args[0] if ends_step else args[1] if len(args) > 1 else kwargs.get("optimizer")
        rank.before_update(optimizer)
        # A closure holds the forward and backward passes, and a scaler's step unscales the gradients.
        has_closure = any(map(callable, (*args[1 if ends_step else 2 :], kwargs.get("closure"))))
        if ends_step and not has_closure:
            gradients.measure(optimizer)
        result = (
            original(*args, **kwargs) if has_closure else run_inside(Phase.UPDATE, original, args, kwargs)
        )
        rank.lines.pause()
        if has_closure or not ends_step:
            gradients.measure(optimizer)
        rank.note_update(optimizer)
        if ends_step:
            rank.end_step_if_complete()
        rank.lines.resume()
        return result

    hide_from_compiler(step, callees_too=False)
    return step


def _wrap_step_maker(original: Original) -> Any:
    """torch passes each optimizer class's step through profile_hook_step, once."""

    def make(step: Original) -> Original:
        return functools.wraps(step)(_wrap_step(original(step)))

    return make


def _wrap_clipping(original: Original) -> Original:
    """For the second half of clip_grad_norm_, which itself stays as it is: jobs pickle and compile it."""

    def clip(*args: Any, **kwargs: Any) -> Any:
        if not is_compiling() and rank.is_outermost():
            gradients.note_clipping(args[2] if len(args) > 2 else kwargs.get("total_norm"))
        return original(*args, **kwargs)

    return clip


def _wrap_scaler_update(original: Original) -> Original:
    def update(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not enter():
            return original(*args, **kwargs)
        result = run_inside(Phase.UPDATE, original, args, kwargs)
        rank.end_step_if_complete()
        return result

    return update


def _wrap_untraced(original: Original) -> Original:
    """For a call of torch's that only the line tracer makes slow."""

    def untraced(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not enter():
            return original(*args, **kwargs)
        try:
            return original(*args, **kwargs)
        finally:
            rank.lines.resume()

    return untraced


def fetch(original: Original, source: Any, notes: dict[str, Any]) -> Any:
    """Takes the next batch from `source`. `notes` lives as long as that does."""
    # An iterator from before a jump gives the wrong batch, so its operators say nothing.
    events = rank.events if rank.jumped and notes.get("_steptrace_stale", True) else None
    batch, error = None, None
    try:
        if events is not None:
            events.muted = True
        batch = run_inside(Phase.DATA, original, (source,), {})
    except Exception as raised:
        error = raised
    finally:
        if events is not None:
            events.muted = False
    rank.lines.pause()
    batch, error = rank.after_fetch(batch, error, notes.get("_steptrace_spare")) or (batch, error)
    rank.lines.resume()
    if rank.replaying:
        notes["_steptrace_spare"] = batch
    try:
        if error is not None:
            raise error
        return batch
    finally:
        error = None  # or the traceback would keep the iterator, and its workers, alive


def _wrap_next(original: Original) -> Original:
    def __next__(iterator: Any) -> Any:
        return fetch(original, iterator, vars(iterator)) if enter() else original(iterator)

    return __next__


def after(notify: Callable[[Any], object]) -> Callable[[Original], Original]:
    def wrap(original: Original) -> Original:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(self, *args, **kwargs)
            if not is_compiling() and rank.thread is not None:
                notify(self)
            return result

        return method

    return wrap


def _mark_fresh(iterator: Any) -> None:
    if rank.jumped:
        iterator._steptrace_stale = False


def _wrap_mode_change(original: Original) -> Original:
    def change(*args: Any) -> Any:
        events = rank.events
        if events is None or not events.lift():
            return original(*args)
        try:
            return original(*args)
        finally:
            events.install()

    return change


def install(new_rank: Rank) -> None:
    global rank, gradients
    rank, gradients = new_rank, Gradients(new_rank.replaying)
    roots = rank.points.roots
    for function in (
        enter,
        Rank.is_outermost,
        Rank.may_take_over,
        Rank.after_backward,
        type(rank.lines).pause,
        type(rank.lines).resume,
    ):
        hide_from_compiler(function, callees_too=True)
    for caller in (run_inside, run_backward, fetch):
        hide_from_compiler(caller, callees_too=False)
    optimizer, scaler = torch.optim.Optimizer, torch.amp.GradScaler
    replace(torch.nn.Module, "__call__", wrap_module_call)
    replace(torch.autograd, "backward", _wrap_backward)
    replace(torch.nn.utils.clip_grad, "_clip_grads_with_norm_", _wrap_clipping)
    vars(torch.nn.utils)["clip_grads_with_norm_"] = torch.nn.utils.clip_grad._clip_grads_with_norm_
    replace(optimizer, "__init__", after(rank.add_optimizer))
    replace(optimizer, "__setstate__", after(rank.add_optimizer))
    optimizer.profile_hook_step = staticmethod(_wrap_step_maker(optimizer.profile_hook_step))  # type: ignore[method-assign]
    if sys.version_info < (3, 12):
        replace(optimizer, "zero_grad", _wrap_untraced)
    replace(torch.optim.lr_scheduler.LRScheduler, "__init__", after(roots.schedulers.add))
    replace(scaler, "__init__", after(roots.scalers.add))
    replace(scaler, "scale", wrap_scale)
    replace(scaler, "step", functools.partial(_wrap_step, ends_step=False))
    replace(scaler, "update", _wrap_scaler_update)
    replace(_BaseDataLoaderIter, "__next__", _wrap_next)
    replace(_BaseDataLoaderIter, "__init__", after(_mark_fresh))
    replace(_BaseDataLoaderIter, "_reset", after(_mark_fresh))
    replace(TorchDispatchMode, "__enter__", _wrap_mode_change)
    replace(TorchDispatchMode, "__exit__", _wrap_mode_change)
