"""Which tensors the library can digest where they are, and on which stream."""

import torch

from . import _native


def stream() -> int:
    """The calling thread's current CUDA stream. Asking must not be what starts CUDA."""
    if not torch.cuda.is_initialized():
        return 0
    return torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())


def is_on_host(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu


def is_reachable(tensor: torch.Tensor) -> bool:
    """The library works in the thread's own context, and so on the current device alone."""
    return (
        tensor.is_cuda and tensor.get_device() == torch._C._cuda_getDevice() and bool(_native.device_ready())
    )


def is_capturing(tensor: torch.Tensor) -> bool:
    """A copy to the host would then break the job's graph."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()
