"""`patterns.py NAME STATUS`: three ranks log a legal but unusual pattern of calls, and no data moves."""

import ctypes
import os
import signal
import sys
import time

from steptrace import _native
from steptrace._native import Kind

RANKS = 3
DIRECTIONS = {"send": _native.TO_PEER, "recv": _native.FROM_PEER}


def site(kind, name="", line=0):
    size = ctypes.sizeof(_native.SiteStruct)
    return _native.SiteStruct(size, kind, line=line, name=name.encode(), file=b"train.py")


def log(kind, error=None):
    _native.commit(_native.begin(site(kind)), 0, error and error.encode())


def call(name="all_reduce", line=1, count=8, peer=-1, finishes=True, flags=0):
    size = ctypes.sizeof(_native.CollectiveStruct)
    described = _native.CollectiveStruct(
        size, DIRECTIONS.get(name, 0), 0, peer, 0, count, b"float32", None, flags
    )
    ticket = _native.issue(site(0, name, line), described, None)
    if finishes:
        _native.complete(ticket, None, None)
    return ticket


def train(steps):
    for _ in range(steps):
        call()
        log(Kind.UPDATE)


def fail(message="DistBackendError: the collective timed out"):
    log(Kind.FAILURE, message)
    log(Kind.EXIT)


def wait_in_vain(**changes):
    call(finishes=False, **changes)
    fail()


def end_with_rank_2_stuck(rank):
    time.sleep(1) if rank == 2 else wait_in_vain()


def join(rank):
    train(3)
    call(line=2) if rank == 0 else train(1)
    train(20)


def join_then_stuck(rank):
    join(rank)
    end_with_rank_2_stuck(rank)


def join_then_size(rank):
    join(rank)
    wait_in_vain(count=8 + (rank == 2))


def join_then_raise(rank):
    join(rank)
    fail("ValueError: a bad sample") if rank == 2 else wait_in_vain()


def rotating_root(rank):
    for step in range(8):
        train(step > 0)
        call("broadcast", 3 if rank == step % RANKS else 4, peer=step % RANKS)
    end_with_rank_2_stuck(rank)


def posted_ahead(rank):
    if rank == 2:
        call("recv", 5, peer=0, finishes=False)
    train(7)
    end_with_rank_2_stuck(rank)


def own_nccl_error(rank):
    train(7)
    call(finishes=False)
    fail("DistBackendError: NCCL error, unhandled cuda error: out of memory") if rank == 2 else fail()


def wrapped_error(rank):
    train(7)
    if rank != 2:
        ticket = call(finishes=False)
        time.sleep(1)
        _native.complete(ticket, None, b"RuntimeError: gloo/transport/tcp/pair.cc: connection closed")
        fail("RuntimeError: the step failed")


def skip_that_fits(rank):
    train(4)
    log(Kind.UPDATE) if rank == 2 else train(1)
    train(20 if rank == 2 else 19)
    log(Kind.EXIT) if rank == 2 else wait_in_vain()


def ring(rank, flags):
    for step in range(8):
        for name, peer in (("send", rank + 1), ("recv", rank - 1)):
            call(name, 6, peer=peer % RANKS, finishes=step < 7, flags=flags)
        log(Kind.UPDATE) if step < 7 else fail()


def stalled_batch(rank):
    ring(rank, _native.BATCHED)


def all_send_first(rank):
    ring(rank, 0)


def roomy_receive(rank):
    if rank < 2:
        call("send", peer=1) if rank == 0 else call("recv", count=32, peer=0)
    train(8)
    log(Kind.EXIT)


def graphed(rank):
    call("all_gather", flags=_native.UNOBSERVED)
    train(3)
    if rank != 1:
        call("all_gather")
    train(5)
    log(Kind.EXIT)


def no_optimizer(rank):
    for _ in range(8):
        call() if rank == 2 else train(1)
    log(Kind.EXIT)


def preempt():
    """The scheduler signals every process. These learn of it through `record`."""
    os.kill(RECORD, signal.SIGTERM)
    signal.sigwait([signal.SIGUSR1])


def preempted(rank):
    """Rank 0 saves and exits, while the others are in a collective."""
    train(7)
    if rank:
        call(finishes=False)
    preempt() if rank == 0 else signal.sigwait([signal.SIGUSR1])
    if rank == 0:
        time.sleep(1)
        log(Kind.EXIT)


def evaluating(rank):
    train(7)
    if rank:
        call("barrier", finishes=False)
        signal.sigwait([signal.SIGUSR1])
        return
    for _ in range(80):
        time.sleep(0.05)
        _native.progress()
    preempt()


def start(rank):
    if child := os.fork():
        return child
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS))
    _native.attach((ctypes.c_char_p * 2)(b"false"), b"/")
    _native.group(b"0", rank, RANKS, b"0-2")
    globals()[sys.argv[1]](rank)
    os._exit(0)


RECORD = os.getppid()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])
children = [start(rank) for rank in range(RANKS)]
if sys.argv[1] in ("preempted", "evaluating"):
    signal.sigwait([signal.SIGTERM])
    for child in children:
        os.kill(child, signal.SIGUSR1)
for child in children:
    os.waitpid(child, 0)
sys.exit(int(sys.argv[2]))
