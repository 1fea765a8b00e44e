"""Operators that launch kernels on the mock driver, whose memory is the host's. None of this is a GPU result.

PyTorch's own operators run at once, and so stand for the legacy stream, which the mock must then run at once
too. Work on the side stream waits until something needs it.
"""

import contextlib
import ctypes

from driver import GEOMETRY, cuda, launch, made
from operators import mood, operator
from steptrace import _device

blas = ctypes.CDLL("libblas_double.so.13")
handle = made(blas.cublasCreate_v2)
side = made(cuda.cuStreamCreate, 1)


def current_stream():
    return getattr(mood, "stream", 0)


_device.is_on_host = lambda _: False
_device.is_reachable = lambda _: True
_device.stream = current_stream


@contextlib.contextmanager
def on_side_stream():
    mood.stream = side.value
    yield
    mood.stream = 0


def join():
    cuda.cuStreamSynchronize(side)


def synchronize():
    if cuda.cuCtxSynchronize():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def address(tensor):
    return ctypes.c_void_p(tensor.data_ptr())


@operator("(Tensor(a!) out, Tensor x, float factor, int block=128) -> ()")
def scale(out, x, factor, block=128):
    geometry, stream = (1, 1, 1, block, *GEOMETRY[4:]), ctypes.c_void_p(current_stream())
    launch("mock_scale", address(out), address(x), factor, x.numel(), stream=stream, geometry=geometry)
    if getattr(mood, "kernel", None):
        launch(mood.kernel, stream=stream)


@operator("(Tensor(a!) out, Tensor x, int stride, bool checks) -> ()")
def square(out, x, stride, checks):
    one, zero = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))
    factors = (address(x), 4, address(x), 4)
    if blas.cublasSgemm_v2(handle, 0, 0, 4, 4, 4, one, *factors, zero, address(out), stride) and checks:
        raise RuntimeError("CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling cublasSgemm")
