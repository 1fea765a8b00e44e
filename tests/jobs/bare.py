"""A training loop without PyTorch, on the API for native trainers. It starts in milliseconds."""

import ctypes
import os
from ctypes import byref, c_char_p, c_float, c_int, c_uint32, c_uint64, c_void_p

WEIGHT, VARIABLE, LOSS = 1, 10, 17
BEGINS, INPUTS_READY, LOSS_READY, UPDATE_BEGINS, ENDS = range(1, 6)
RANK = int(os.environ.get("RANK", "0"))
api = ctypes.CDLL(os.environ["STEPTRACE_LIBRARY"])
loss, counter = c_float(), c_int()


class Buffer(ctypes.Structure):
    _fields_ = (
        *(("size", c_uint32), ("line", c_int), ("file", c_char_p), ("name", c_char_p), ("dtype", c_char_p)),
        *(("data", c_void_p), ("count", c_uint64), ("role", c_uint32), ("flags", c_uint32)),
    )


def register(name, dtype, data, role):
    place = ctypes.addressof(data), ctypes.sizeof(data) // 4
    api.steptrace_register(byref(Buffer(ctypes.sizeof(Buffer), 1, None, name, dtype, *place, role, 0)))


def mark(number):
    api.steptrace_mark(number, None, None, 0)


def steps(count, size=16):
    """Yields each step's number in its forward pass."""
    weights = (c_float * size)()
    api.steptrace_init()
    register(b"weights", b"float32", weights, WEIGHT)
    register(b"counter", b"int32", counter, VARIABLE)
    register(b"loss", b"float32", loss, LOSS)
    while counter.value < count:
        mark(BEGINS)
        mark(INPUTS_READY)
        loss.value = weights[0]
        yield counter.value
        mark(LOSS_READY)
        mark(UPDATE_BEGINS)
        weights[0] += 1
        mark(ENDS)
        counter.value += 1
