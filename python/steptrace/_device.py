"""Which tensors the library can digest where they are, and on which stream."""

from collections.abc import Callable, Iterable
from operator import attrgetter

import torch

from . import _native

home: int | None = None  # the device that the model is on, which need not be the current one
is_on_host: Callable[[torch.Tensor], bool] = attrgetter("is_cpu")


def settle(parameter: torch.Tensor) -> None:
    global home
    if home is None and parameter.is_cuda:
        home = parameter.get_device()


def is_at_home() -> bool:
    return home is None or home == torch._C._cuda_getDevice()


def lend_to_snapshot(tensors: Iterable[object]) -> None:
    """Their memory must not be reused or unmapped while the snapshot's copy is still reading it."""
    handle = _native.snapshot_stream() if torch.cuda.is_initialized() else None
    if handle:
        side = torch.cuda.ExternalStream(handle)
        for each in tensors:
            if isinstance(each, torch.Tensor) and each.is_cuda and each.device == side.device:
                each.record_stream(side)


def stream() -> int:
    """The calling thread's current CUDA stream. Asking must not be what starts CUDA."""
    if not torch.cuda.is_initialized():
        return 0
    return torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())


def is_reachable(tensor: torch.Tensor) -> bool:
    """The library works in the thread's own context, and so on the current device alone."""
    if not tensor.is_cuda or tensor.get_device() != torch._C._cuda_getDevice():
        return False
    if _native.device_ready():
        return True
    torch.cuda.set_device(tensor.device)  # autograd's thread has no context before its first kernel
    return bool(_native.device_ready())


def is_capturing(tensor: torch.Tensor) -> bool:
    """A copy to the host would then break the job's graph."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()
