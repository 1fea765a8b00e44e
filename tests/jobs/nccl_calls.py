"""Ranks that call the mock NCCL through ctypes. The argument names the function that each step runs."""

import ctypes
import os
import sys
import time
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

from driver import allocate, cuda, launch, made

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
FLOAT32, INT64, SUM, MAX, IN_PROGRESS = 7, 4, 0, 2, 7
COUNT = c_size_t(4)
api, nccl = ctypes.CDLL(os.environ["STEPTRACE_LIBRARY"]), ctypes.CDLL("libnccl.so.2")
stream, other_stream = made(cuda.cuStreamCreate, 1), made(cuda.cuStreamCreate, 1)
sent, received = allocate(32), allocate(32)


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


class Config(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("magic", c_uint32), ("version", c_uint32), ("blocking", c_int))


class Buffer(ctypes.Structure):
    _fields_ = (
        *(("size", c_uint32), ("line", c_int), ("file", c_char_p), ("name", c_char_p), ("dtype", c_char_p)),
        *(("data", c_void_p), ("count", c_uint64), ("role", c_uint32), ("flags", c_uint32)),
    )


def shared_id(label, maker=0):
    path = Path(os.environ["TMPDIR"], label)
    if maker == RANK:
        unique = UniqueId()
        nccl.ncclGetUniqueId(byref(unique))
        path.with_suffix(".new").write_bytes(unique)
        path.with_suffix(".new").rename(path)
    while not path.exists():
        time.sleep(0.01)
    return UniqueId.from_buffer_copy(path.read_bytes())


def poll(communicator):
    state = c_int(IN_PROGRESS)
    while state.value == IN_PROGRESS:
        nccl.ncclCommGetAsyncError(communicator, byref(state))
    assert state.value == 0


def all_reduce(communicator, count=COUNT, through=nccl.ncclAllReduce):
    return through(sent, received, count, FLOAT32, SUM, communicator, stream)


def show(count):
    cuda.cuStreamSynchronize(stream)
    os.write(1, f"{RANK} {step.value} {(c_float * count).from_address(received.value)[:]}\n".encode())


def every_call():
    ends, after = (sent, received, COUNT, FLOAT32), (world, stream)
    for name, arguments, count in (
        ("AllReduce", (MAX,), 4),
        ("AllGather", (), 4 * RANKS),
        ("ReduceScatter", (SUM,), 4),
        ("Broadcast", (1,), 4),
        ("Reduce", (SUM, 1), 4),
        ("Gather", (0,), 4 * RANKS),
        ("Scatter", (1,), 4),
        ("AlltoAll", (), 4 * RANKS),
    ):
        assert getattr(nccl, f"nccl{name}")(*ends, *arguments, *after) == 0
        show(count)
    nccl.ncclBcast(received, c_size_t(2), INT64, 0, *after)
    nccl.ncclGroupStart()
    nccl.ncclSend(sent, COUNT, FLOAT32, (RANK + 1) % RANKS, *after)
    nccl.ncclGroupStart()
    nccl.ncclRecv(received, COUNT, FLOAT32, (RANK - 1) % RANKS, *after)
    nccl.ncclGroupEnd()
    nccl.ncclGroupEnd()
    show(4)


def communicators():
    """For four ranks."""
    if step.value:
        return
    local = (c_void_p * 2)()
    assert RANK != 1 or nccl.ncclCommInitAll(local, 2, None) == 0
    pair = made(nccl.ncclCommInitRank, 2, shared_id(f"pair-{RANK % 2}", RANK % 2), RANK // 2)
    reverse = made(
        nccl.ncclCommInitRankScalable, RANKS, RANKS - 1 - RANK, 1, byref(shared_id("reverse")), None
    )
    some, half = c_void_p(), c_void_p()
    assert nccl.ncclCommSplit(world, 5 if RANK else -1, 0, byref(some), None) == 0
    nccl.ncclGroupStart()
    nccl.ncclCommSplit(world, RANK // 2, -RANK, byref(half), None)
    assert nccl.ncclGroupEnd() == 0
    for each in filter(None, (pair, reverse, some, half)):
        assert all_reduce(each) == 0
    show(4)


def unlogged():
    """Of these all-reduces, only the last belongs in the log."""
    assert all_reduce(world, through=ctypes.CDLL("./libtorch_cuda.so").all_reduce) == 0
    assert all_reduce(world, c_size_t(0)) == 0
    cuda.cuStreamBeginCapture_v2(stream, 0)
    assert all_reduce(world) == 0
    graph = c_void_p()
    assert cuda.cuStreamEndCapture(stream, byref(graph)) == 0
    cuda.cuGraphLaunch(made(cuda.cuGraphInstantiateWithFlags, graph, c_uint64(0)), stream)
    assert all_reduce(world, c_size_t(3)) == 0
    show(4)


def crossing():
    """Each rank receives, and uses what it got, before it sends. Only the second stream lets that end."""
    nccl.ncclRecv(received, COUNT, FLOAT32, 1 - RANK, world, stream)
    launch("mock_scale", received, received, 2.0, 4, stream=stream)
    nccl.ncclSend(sent, COUNT, FLOAT32, 1 - RANK, world, other_stream)
    cuda.cuStreamSynchronize(other_stream)
    show(4)


def unanswered():
    """From step 2 on, rank 1 takes no part. Rank 0 gives up in the way that the second argument names."""
    if step.value == 2 and RANK == 1:
        sys.exit()
    (nccl.ncclRecv if RANK else nccl.ncclSend)(received, COUNT, FLOAT32, 1 - RANK, world, stream)
    poll(world)
    if step.value == 2:
        cuda.cuStreamQuery(stream)
        time.sleep(0.1)
        if sys.argv[2] == "abort":
            nccl.ncclCommAbort(world)
            cuda.cuStreamSynchronize(stream)
            sys.exit()
        os._exit(0)


def refused():
    nccl.ncclGroupStart()
    assert all_reduce(world) == 0
    assert nccl.ncclBroadcast(sent, received, COUNT, FLOAT32, 99, world, stream) == 4
    assert nccl.ncclGroupEnd() == 4


def register(name, dtype, data, count, role, flags):
    api.steptrace_register(
        byref(Buffer(ctypes.sizeof(Buffer), 1, None, name, dtype, data, count, role, flags))
    )


step, world = c_int(0), c_void_p()
config = Config(blocking="polled" not in sys.argv)
nccl.ncclCommInitRankConfig(byref(world), RANKS, shared_id("world"), RANK, byref(config))
poll(world)
if "early" in sys.argv:
    all_reduce(world)
api.steptrace_init()
register(b"step", b"int32", ctypes.addressof(step), 1, 10, 0)
register(b"received", b"float32", received, 32, 1, 64)
launch("mock_fill", received, 0.0, 32, stream=stream)
while step.value < 4:
    api.steptrace_mark(1, stream, None, 0)
    launch("mock_fill", sent, float(10 * step.value + RANK), 32, stream=stream)
    cuda.cuStreamSynchronize(stream)
    globals()[sys.argv[1]]()
    api.steptrace_mark(5, stream, None, 0)
    step.value += 1
cuda.cuCtxSynchronize()
