"""Keeps the adapter's own work, and its own failures, away from the job."""

import functools
import signal
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from . import _device, _native

P = ParamSpec("P")
R = TypeVar("R")


def hide_from_compiler(function: Callable[..., object], callees_too: bool) -> None:
    """torch.compile would otherwise compile this frame when it meets it, and with it other graphs."""
    frames = torch._C._dynamo.eval_frame
    callees = frames._FrameAction.SKIP if callees_too else frames._FrameAction.DEFAULT
    frames.set_code_exec_strategy(
        function.__code__, frames._FrameExecStrategy(frames._FrameAction.SKIP, callees)
    )


def _signal_handlers() -> set[object]:
    return {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}


def guarded(function: Callable[P, R]) -> Callable[P, R | None]:
    """Runs unseen by the job's modes. An exception stops the recording, and the call returns None."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                if _device.is_at_home():
                    return function(*args, **kwargs)
                with torch.cuda.device(_device.home):
                    return function(*args, **kwargs)
        except Exception as error:
            codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
            if not _signal_handlers().isdisjoint(codes):
                raise  # the job's own, such as a timeout, which happened to interrupt us
            if "CUDA error" in str(error) and _native.mode() == _native.REPLAY:
                return None  # the fault is in the log, and the job is about to meet it too
            _native.stop(_native.encode(f"{error!r} in the adapter's {codes[-1].co_name}"))
            return None

    hide_from_compiler(run, callees_too=True)
    return run
