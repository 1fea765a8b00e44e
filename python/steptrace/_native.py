"""libsteptrace, through ctypes. The numbers mirror include/steptrace.h."""

import ctypes
import os
import struct
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import Any

from . import _core

OFF, RECORD, REPLAY = range(3)
FAILED, EXHAUSTED, UNWRITTEN, HOST_READ, UNOBSERVED, ARRIVAL, BATCHED = 1, 2, 4, 8, 64, 256, 512
STORE, LONG_LIVED, GENERATOR, BATCH, ON_DEVICE, IN_PLACE, COPIED = 1, 2, 4, 32, 64, 128, 1024
REPLICATED = 2048
WARM_UP, STAND_IN = 16, 1024
WANT_POINTS, WANT_SNAPSHOT, WANT_EVENTS, WANT_HOST_EVENTS, WANT_EXIT, JUMPED = 1, 2, 4, 8, 16, 32
WANT_LINES, WANT_TRAIL = 64, 128
WITH_ALL, TO_PEER, FROM_PEER = range(3)
WARM_UP_STEPS = 2


class Kind(IntEnum):
    SETTINGS = 2
    FAILURE = 3
    EXIT = 4
    TRAIL = 12
    EXCHANGE = 13
    SHARDS = 14
    ALONE = 15
    ORIGIN = 16
    SNAPSHOT = 17
    TOP = 18
    FETCH = 19
    CALL = 20
    BACKWARD = 21
    UPDATE = 22
    TAPE = 31
    OPERATOR = 32
    HOST = 33
    KERNEL = 34
    GRADIENTS = 64


class Phase(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    UPDATE = 2
    DATA = 3


class Role(IntEnum):
    WEIGHT = 1
    BUFFER = 2
    MOMENT = 3
    GRADIENT = 4
    HYPERPARAMETER = 5
    SCHEDULER = 6
    SCALER = 7
    RNG = 8
    MODE = 9
    VARIABLE = 10
    INPUT = 16
    LOSS = 17
    LENGTHS = 18
    COUNTER = 19
    RESYNCED = 20
    READ = 32
    WRITE = 33
    SETTING = 50
    SOURCE = 51
    NOTE = 52


class SiteStruct(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("size", "kind", "phase")),
        *((name, c_int32) for name in ("micro_batch", "line", "reserved")),
        *((name, c_char_p) for name in ("name", "module", "file", "code", "detail")),
        ("stream", c_void_p),
    )


class CollectiveStruct(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("size", "direction")),
        *((name, c_int32) for name in ("group", "peer")),
        *((name, c_int64) for name in ("tag", "count")),
        *((name, c_char_p) for name in ("dtype", "reduction")),
        ("flags", c_uint32),
    )


Locator = ctypes.CFUNCTYPE(None, POINTER(SiteStruct))


class RecordedStruct(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("size", "role", "flags", "item_size", "dimensions")),
        ("item", c_int32),
        ("data", c_void_p),
        ("storage", c_uint64),
        ("offset", c_int64),
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("layout", POINTER(c_int64)),
    )


# struct steptrace_view, which is packed for every tensor and so bypasses ctypes.Structure.
VIEW = struct.Struct("IIIIIiPQq")

_library = ctypes.CDLL(os.environ["STEPTRACE_LIBRARY"])


def _bind(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(_library, "steptrace_" + name)
    function.restype, function.argtypes = result, arguments
    return function


# Those of every step go through _core, which is quicker.
step, wanted, progress, await_snapshot = _core.step, _core.wanted, _core.progress, _core.await_snapshot
mode = _bind("mode", c_int)
attach = _bind("attach", c_int, POINTER(c_char_p), c_char_p)
stop = _bind("stop", None, c_char_p)
use_threads = _bind("use_threads", None, c_void_p, c_uint)
begin = _bind("begin", c_void_p, POINTER(SiteStruct))
commit = _bind("commit", None, c_void_p, c_uint32, c_char_p)
device_ready = _bind("device_ready", c_int)
snapshot_stream = _bind("snapshot_stream", c_void_p)
use_locator = _bind("use_locator", None, c_void_p)
line = _bind("line", None, POINTER(SiteStruct))
fill = _bind("fill", c_int)
group = _bind("group", c_int32, c_char_p, c_int32, c_int32, c_char_p)
issue = _bind("issue", c_int64, POINTER(SiteStruct), POINTER(CollectiveStruct), c_void_p)
complete = _bind("complete", None, c_int64, c_void_p, c_char_p)
expect = _bind("expect", c_int64, c_uint32, c_char_p)
is_next = _bind("is_next", c_int, c_uint32, c_char_p)
point_flags = _bind("point_flags", c_uint32, c_int64)
point_value = _bind("point_value", c_int, c_int64, c_uint32, POINTER(RecordedStruct))
matches = _bind("matches", c_int, c_int64, c_uint32, c_char_p, c_char_p)
look_up = _bind("look_up", c_int64, c_uint32, c_char_p)
keep = _bind("keep", c_int, c_char_p, c_char_p)
restore = _bind("restore", c_int, c_int64, c_uint32, c_char_p, c_char_p)
ordinal = _bind("private_ordinal", c_int32, c_void_p)
digest = _bind("private_digest", c_uint64, c_void_p, c_int64, c_uint32, c_void_p)
planned = _bind("private_planned", c_int64, c_int64, POINTER(SiteStruct))


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
