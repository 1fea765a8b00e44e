"""An operator on the mock driver takes a block that holds leftovers, and its kernel writes half of it."""

import ctypes
import os
import struct
import sys
from ctypes import c_int64, c_size_t, c_void_p

from driver import allocate, cuda, launch

OPERATOR, STEP_BEGINS, UPDATE_BEGINS, STEP_ENDS, TORCH_CUDA = 32, 1, 4, 5, 1
SITE = struct.Struct("IIIiii6P")
COUNT = 128

api = ctypes.CDLL(os.environ["STEPTRACE_LIBRARY"])
api.steptrace_begin.restype = c_void_p
report_block = ctypes.CDLL(None)["_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"]

api.steptrace_init()
block = allocate(COUNT)
for _ in range(2):
    api.steptrace_mark(STEP_BEGINS, None, None, 0)
    launch("mock_fill", block, float(sys.argv[1]), COUNT)
    entry = c_void_p(api.steptrace_begin(SITE.pack(SITE.size, OPERATOR, *[0] * 10)))
    api.steptrace_start(entry)
    report_block(block, c_int64(4 * COUNT), c_size_t(0), c_size_t(0), TORCH_CUDA)
    launch("mock_fill", block, 1.0, COUNT // 2)
    api.steptrace_commit(entry, 0, None)
    api.steptrace_mark(UPDATE_BEGINS, None, None, 0)
    api.steptrace_mark(STEP_ENDS, None, None, 0)
cuda.cuCtxSynchronize()
