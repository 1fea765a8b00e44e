"""A trainer without PyTorch, on the mock driver. Its arguments choose what else each step does."""

import ctypes
import os
import sys
from ctypes import byref, c_char_p, c_float, c_int, c_longlong, c_size_t, c_uint32, c_uint64, c_void_p

from driver import GEOMETRY, allocate, callable_at, cuda, entry_point, launch, made, pack

WEIGHT, VARIABLE, LOSS, SCRATCH, ON_DEVICE = 1, 10, 17, 0, 64
LARGE, SMALL = 100_000, 16  # floats; a large tensor's copy overlaps the step
wishes = set(sys.argv[1:])
api = ctypes.CDLL(os.environ["STEPTRACE_LIBRARY"])
stream = made(cuda.cuStreamCreate, 1)


class Buffer(ctypes.Structure):
    _fields_ = (
        *(("size", c_uint32), ("line", c_int), ("file", c_char_p), ("name", c_char_p), ("dtype", c_char_p)),
        *(("data", c_void_p), ("count", c_uint64), ("role", c_uint32), ("flags", c_uint32)),
    )


def register(name, count, role, data=None, dtype=b"float32", flags=ON_DEVICE):
    if data is None:
        data = allocate(count)
        launch("mock_fill", data, 1.0 + len(name), count, stream=stream)
    api.steptrace_register(
        byref(Buffer(ctypes.sizeof(Buffer), 1, None, name.encode(), dtype, data, count, role, flags))
    )
    return data


def mark(number):
    api.steptrace_mark(number, stream, None, 0)


def launch_in_every_way():
    scale = ("mock_scale", second, first, 2.0, SMALL)
    launch(*scale, through=callable_at(entry_point("cuLaunchKernel", 4000)), stream=stream)
    launch(*scale, through=callable_at(entry_point("cuLaunchKernel", 7000, flags=2)))
    library = made(cuda.cuLibraryLoadData, b"", None, None, 0, None, None, 0)
    launch(*scale, handle=made(cuda.cuLibraryGetKernel, library, b"mock_scale"), stream=stream)
    kernel = made(cuda.cuLibraryGetKernel, library, b"mock_fill")
    cuda.cuLaunchCooperativeKernel(kernel, *GEOMETRY, stream, pack(unregistered, 3.0, SMALL))
    launch("mock_fill", c_void_p(0), 0.0, 0, stream=stream)
    cuda.cuMemcpyDtoDAsync_v2(second, first, c_size_t(4 * SMALL), stream)
    cuda.cuMemsetD32Async(second, 0, c_size_t(SMALL // 2), stream)

    cuda.cuStreamBeginCapture_v2(stream, 0)
    launch("mock_scale", second, first, 3.0, SMALL, stream=stream)
    graph = c_void_p()
    assert cuda.cuStreamEndCapture(stream, byref(graph)) == 0
    cuda.cuGraphLaunch(made(cuda.cuGraphInstantiateWithFlags, graph, c_uint64(0)), stream)


def launch_with_a_tensor_map():
    space = ctypes.create_string_buffer(256)
    descriptor = (ctypes.c_char * 128).from_buffer(space, -ctypes.addressof(space) % 128)
    shape, box, steps = (c_uint64 * 1)(SMALL), (c_uint32 * 1)(SMALL), (c_uint32 * 1)(1)
    assert cuda.cuTensorMapEncodeTiled(descriptor, 7, 1, first, shape, shape, box, steps, 0, 0, 0, 0) == 0
    launch("mock_tiled", descriptor, stream=stream)


def call_libraries():
    blas, nccl = ctypes.CDLL("libcublas.so.13"), ctypes.CDLL("libnccl.so.2")
    handle = made(blas.cublasCreate_v2)
    blas.cublasSetStream_v2(handle, stream)
    blas.cublasSetMathMode(handle, 3)
    one, zero, stride = byref(c_float(1)), byref(c_float(0)), c_longlong(4)
    shifted = c_void_p(first.value + 4)
    matrices = (first, 0, 2, stride, shifted, 0, 2, stride, zero, second, 0, 2, stride)
    assert blas.cublasGemmStridedBatchedEx(handle, 1, 0, 2, 2, 2, one, *matrices, 3, 68, -1) == 0

    class UniqueId(ctypes.Structure):
        _fields_ = (("bytes", ctypes.c_char * 128),)

    unique = UniqueId()
    nccl.ncclGetUniqueId(byref(unique))
    communicator = made(nccl.ncclCommInitRank, 1, unique, 0)
    nccl.ncclBcast(first, c_size_t(SMALL), 7, 0, communicator, stream)
    nccl.ncclGroupStart()
    nccl.ncclAllReduce(first, second, c_size_t(4), 7, 0, communicator, stream)
    nccl.ncclAllGather(first, unregistered, c_size_t(SMALL), 7, communicator, stream)
    nccl.ncclGroupEnd()


api.steptrace_init()
step = c_int(0)
register("step", 1, VARIABLE, ctypes.addressof(step), b"int32", 0)
weights = register("weights", LARGE, WEIGHT)
loss = register("loss", 1, LOSS)
first, second = register("first", SMALL, WEIGHT), register("second", SMALL, SCRATCH)
unregistered = allocate(SMALL)
for index in range(300 if "many" in wishes else 0):
    register(f"bias {index}", 1 + index, WEIGHT)
if "too_long" in wishes:
    register("long", LARGE + 10**7, WEIGHT, weights)
while step.value < 8:
    mark(1)
    mark(2)
    if "early" in wishes:
        launch("mock_scale", weights, weights, 0.75, LARGE, stream=stream)
    launch("mock_scale", loss, weights, 2.0, 1, stream=stream)
    if "launches" in wishes:
        launch_in_every_way()
    if "tiled" in wishes:
        launch_with_a_tensor_map()
    if "libraries" in wishes:
        call_libraries()
    if "refused" in wishes and step.value == 5:
        launch("mock_fill", loss, 1.0, 1, stream=stream, geometry=(0, 1, 1, 128, 1, 1, 0))
        launch("mock_scale", loss, loss, 0.0, 1, stream=stream, geometry=(1, 1, 1, 4096, 1, 1, 0))
        mark(3)
        sys.exit(1)
    if "trap" in wishes and step.value == 5:
        launch("mock_trap", stream=stream)
    if "crash" in wishes and step.value == 5:
        ctypes.string_at(8)
    mark(3)
    if "unchecked" not in wishes or step.value < 5:
        cuda.cuStreamSynchronize(stream)
    mark(4)
    launch("mock_scale", weights, weights, 0.5, LARGE, stream=stream)
    mark(5)
    step.value += 1
cuda.cuStreamSynchronize(stream)
