"""The places in DeepSpeed where the adapter listens.

Its classes are met as they are defined, so that a job without DeepSpeed never imports it.
"""

import collections
import functools
import sys
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.compiler import is_compiling

from . import _deepspeed, _hooks, _native_adam
from ._entry import Value
from ._guard import guarded
from ._hooks import Original
from ._native import Phase, Role
from ._operators import tensors_in

# For each pipeline that is inside train_batch, how often each kind of instruction has run.
_batches: dict[int, collections.Counter[type]] = {}
_feeds: weakref.WeakKeyDictionary[object, SimpleNamespace] = weakref.WeakKeyDictionary()


@guarded
def _add_engine(engine: Any) -> None:
    roots = _hooks.rank.points.roots
    roots.add(engine)
    roots.engines.add(engine)
    if engine.lr_scheduler is not None:
        roots.schedulers.add(engine.lr_scheduler)


@guarded
def _before_update(engine: Any) -> None:
    _hooks.rank.before_update(_deepspeed.optimizers(engine)[0])


@guarded
def _after_update(engine: Any) -> None:
    _hooks.rank.note_update(*_deepspeed.optimizers(engine))
    _hooks.rank.end_step_if_complete()


def _wrap_constructor(original: Original) -> Original:
    """Some of its optimizers make their moments by an update with zero gradients, which is no step."""

    def construct(*args: Any, **kwargs: Any) -> Any:
        if not _hooks.enter():
            return original(*args, **kwargs)
        return _hooks.run_inside(Phase.FORWARD, original, args, kwargs)

    return _hooks.after(_add_engine)(construct)


def _wrap_backward(original: Original) -> Original:
    """The engine scales the loss on the way in, and reduces the gradients on the way out."""

    def backward(engine: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not _hooks.enter():
            return original(engine, *args, **kwargs)
        return _hooks.run_backward(args[0] if args else kwargs.get("loss"), original, (engine, *args), kwargs)

    return backward


def _wrap_update(original: Original) -> Original:
    """It runs only at the end of an accumulation, and also when the loss scaler skips the update."""

    def update(engine: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not _hooks.enter():
            return original(engine, *args, **kwargs)
        _before_update(engine)
        if engine.optimizer is engine.basic_optimizer:
            _hooks.gradients.measure(engine.optimizer)
        result = _hooks.run_inside(Phase.UPDATE, original, (engine, *args), kwargs)
        _hooks.gradients.note_engine(engine)
        if id(engine) not in _batches:
            _after_update(engine)
        return result

    return update


def _wrap_train_batch(original: Original) -> Original:
    """The step ends as this returns, when every stage knows the loss and the schedule's loops are over."""

    def train_batch(engine: Any, *args: Any, **kwargs: Any) -> Any:
        if not _hooks.rank.is_outermost() and not _hooks.rank.may_take_over():
            return original(engine, *args, **kwargs)
        _batches[id(engine)] = collections.Counter()
        try:
            loss = original(engine, *args, **kwargs)
        finally:
            del _batches[id(engine)]
        if _hooks.rank.is_outermost():
            _hooks.rank.note_mean_loss(loss)
            _after_update(engine)
        return loss

    return train_batch


@guarded
def _note_received(engine: Any, buffer_id: int) -> None:
    received = {} if engine.is_first_stage() else {"activation": engine.pipe_buffers["inputs"][buffer_id]}
    received |= {} if engine.is_last_stage() else {"gradient": engine.grad_layer}
    _hooks.rank.points.received = [
        Value(f"received {name}" + (f"[{index}]" if index >= 0 else ""), Role.INPUT, tensor)
        for name, content in received.items()
        for index, tensor in tensors_in(content)
    ]


def _wrap_instruction(kind: type, original: Original) -> Original:
    """A stage works on several micro-batches at once, but runs each kind of instruction on them in order."""

    @functools.wraps(original)
    def run(engine: Any, **kwargs: Any) -> Any:
        counts = _batches.get(id(engine))
        if counts is None or not _hooks.rank.is_outermost():
            return original(engine, **kwargs)
        done = engine.micro_batches - (kind.__name__ != "OptimizerStep")
        _hooks.rank.points.micro_batch = counts[kind] if "buffer_id" in kwargs else done
        counts[kind] += 1
        if kind.__name__ == "BackwardPass":
            _note_received(engine, kwargs["buffer_id"])
        if "Grad" in kind.__name__ and _hooks.enter():
            return _hooks.run_inside(Phase.BACKWARD, original, (engine,), kwargs)
        return original(engine, **kwargs)

    return run


def _wrap_next_batch(original: Original) -> Original:
    """A pipeline takes any iterator, and its labels reach no model call."""

    def next_batch(engine: Any) -> Any:
        if not _hooks.enter():
            return original(engine)
        return _hooks.fetch(original, engine, vars(_feeds.setdefault(engine, SimpleNamespace())))

    return next_batch


def _run_kernel(
    name: str, parameters: tuple[str, ...], args: tuple[Any, ...], call: Callable[[], Any]
) -> Any:
    events = _hooks.rank.events
    return call() if events is None else events.run_kernel(name, parameters, args, call)


def _hook_engine(engine: type) -> None:
    _hooks.replace(engine, "__init__", _wrap_constructor)
    _hooks.replace(engine, "backward", _wrap_backward)
    _hooks.replace(engine, "_take_model_step", _wrap_update)
    if hasattr(engine, "scale"):
        _hooks.replace(engine, "scale", _hooks.wrap_scale)


def _hook_pipeline(engine: Any) -> None:
    _hooks.replace(engine, "train_batch", _wrap_train_batch)
    _hooks.replace(engine, "_next_batch", _wrap_next_batch)
    instructions = engine._INSTRUCTION_MAP
    instructions.update({kind: _wrap_instruction(kind, each) for kind, each in instructions.items()})


def _hook_adam(follow: Callable[[Any, _native_adam.RunKernel], None], optimizer: type) -> None:
    _hooks.replace(optimizer, "__init__", _hooks.after(guarded(lambda each: follow(each, _run_kernel))))


_HOOKS: dict[str, Callable[[type], None]] = {
    "deepspeed.runtime.engine.DeepSpeedEngine": _hook_engine,
    "deepspeed.runtime.pipe.engine.PipelineEngine": _hook_pipeline,
    "deepspeed.ops.adam.cpu_adam.DeepSpeedCPUAdam": functools.partial(
        _hook_adam, _native_adam.follow_cpu_adam
    ),
    "deepspeed.ops.adam.fused_adam.FusedAdam": functools.partial(_hook_adam, _native_adam.follow_fused_adam),
}


def _watch_subclasses(base: Any) -> None:
    def on_subclass(kind: Any, /, **options: Any) -> None:
        super(base, kind).__init_subclass__(**options)
        hook = _HOOKS.get(f"{kind.__module__}.{kind.__name__}")
        if hook is not None:
            guarded(hook)(kind)

    base.__init_subclass__ = classmethod(on_subclass)


def avoid_shared_memory() -> None:
    """DeepSpeed's own all-reduce for CPUs waits for its peers, unseen. Without it, it uses torch's."""

    def hook_engine(engine: type) -> None:
        vars(sys.modules["deepspeed.comm.torch"])["build_shm_op"] = lambda: None
        _hook_engine(engine)

    _HOOKS["deepspeed.runtime.engine.DeepSpeedEngine"] = hook_engine


def install() -> None:
    _watch_subclasses(torch.nn.Module)
    _watch_subclasses(torch.optim.Optimizer)
