"""CUDA's driver API through ctypes, for jobs that run on the mock driver."""

import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")
GEOMETRY = (4096, 1, 1, 128, 1, 1, 0)


def made(function, *arguments):
    """What a call puts in its first argument."""
    result = c_void_p()
    assert function(byref(result), *arguments) == 0
    return result


def entry_point(name, version, flags=0):
    found = c_void_p()
    assert cuda.cuGetProcAddress_v2(name.encode(), byref(found), version, c_uint64(flags), None) == 0
    return found


def callable_at(address):
    return ctypes.CDLL(None)._FuncPtr(address.value)


def allocate(count):
    return made(cuda.cuMemAlloc_v2, c_size_t(4 * count))


def pack(*arguments):
    kinds = {float: c_float, int: c_int}
    values = [kinds[type(each)](each) if type(each) in kinds else each for each in arguments]
    packed = (c_void_p * len(values))(*map(ctypes.addressof, values))
    packed.values = values
    return packed


def launch(name, *arguments, stream=None, through=None, handle=None, geometry=GEOMETRY):
    handle = handle or made(cuda.cuModuleGetFunction, module, name.encode())
    return (through or cuda.cuLaunchKernel)(handle, *geometry, stream, pack(*arguments), None)


cuda.cuInit(0)
cuda.cuCtxSetCurrent(made(cuda.cuDevicePrimaryCtxRetain, 0))
module = made(cuda.cuModuleLoadData, b"")
