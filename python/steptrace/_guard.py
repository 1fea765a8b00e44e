"""Keeps the adapter's own work, and its own failures, away from the job."""

import functools
import itertools
import os
import signal
import traceback
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

import torch

from . import _device, _native

P = ParamSpec("P")
R = TypeVar("R")
_HAS_NO_EVENTS = _native.mode() == _native.RECORD and "STEPTRACE_EVENTS" not in os.environ


def hide_from_compiler(function: Callable[..., object], callees_too: bool) -> None:
    """torch.compile would otherwise compile this frame when it meets it, and with it other graphs."""
    frames = torch._C._dynamo.eval_frame
    callees = frames._FrameAction.SKIP if callees_too else frames._FrameAction.DEFAULT
    frames.set_code_exec_strategy(
        function.__code__, frames._FrameExecStrategy(frames._FrameAction.SKIP, callees)
    )


def _is_signal_handler(frame: FrameType, interrupted: FrameType) -> bool:
    """One that is no plain function, or that has since been replaced, is known by its last two arguments."""
    if any(
        getattr(signal.getsignal(each), "__code__", None) is frame.f_code for each in signal.valid_signals()
    ):
        return True
    values = [part for each in frame.f_locals.values() for part in (each if type(each) is tuple else (each,))]
    return any(type(first) is int and second is interrupted for first, second in itertools.pairwise(values))


def _describe(error: Exception) -> str:
    """Survives an exception that cannot be printed."""
    return "".join(traceback.format_exception_only(error)).strip()


def guarded(function: Callable[P, R]) -> Callable[P, R | None]:
    """Runs unseen by the job's modes. An exception stops the recording, and the call returns None."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            if _HAS_NO_EVENTS and _device.home is None and not torch._C._len_torch_dispatch_stack():
                with torch._C.DisableTorchFunction():  # the other guard is slow, and has no mode to hide from
                    return function(*args, **kwargs)
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                if _device.is_at_home():
                    return function(*args, **kwargs)
                with torch.cuda.device(_device.home):
                    return function(*args, **kwargs)
        except Exception as error:
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            if any(map(_is_signal_handler, frames[1:], frames)):
                raise  # the job's own, such as a timeout, which happened to interrupt us
            if "CUDA error" in _describe(error) and _native.mode() == _native.REPLAY:
                return None  # the fault is in the log, and the job is about to meet it too
            _native.stop(_native.encode(f"{_describe(error)} in the adapter's {frames[-1].f_code.co_name}"))
            return None

    hide_from_compiler(run, callees_too=True)
    return run
