"""A job without PyTorch that names everything after its argument, and fails unless it is "sound"."""

import ctypes
import os
import sys

import bare

name = os.fsencode(sys.argv[1])
result = ctypes.c_float()
for step in bare.steps(5):
    bare.register(name, b"float32", result, bare.WEIGHT)
    used = (ctypes.c_void_p * 2)(ctypes.addressof(result), ctypes.addressof(bare.loss))
    bare.api.steptrace_kernel_begin(name, used, ctypes.c_size_t(2), name, 7)
    result.value = bare.loss.value = float("nan") if step == 3 and "sound" not in sys.argv else 1
    bare.api.steptrace_kernel_end(None)
