"""The process that computes fp64 results. It is forked as soon as torch is imported, so no kernel that the
job replaces, and no switch that it sets, can make the reference as wrong as the job."""

import functools
import os
import pickle
import socket
from collections.abc import Callable
from multiprocessing.connection import Connection

from . import _reference


def _detach(work: Callable[[], None]) -> None:
    """Runs it in a grandchild, which the job cannot wait for by mistake."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        if os.fork() == 0:
            work()
    finally:
        os._exit(0)


def _serve(descriptor: int) -> None:
    client = Connection(descriptor)
    while True:  # until the client's end raises EOFError
        call = client.recv_bytes()
        try:
            client.send(_reference.measure(pickle.loads(call)))
        except Exception as error:
            client.send({"unjudged": f"the reference failed with {type(error).__name__}"})


def _admit(door: socket.socket, other_end: socket.socket) -> None:
    """Ranks that the job forks share the door, and each gets a process of its own."""
    other_end.close()
    while descriptors := socket.recv_fds(door, 1, 1)[1]:
        _detach(functools.partial(_serve, descriptors[0]))
        os.close(descriptors[0])


@functools.cache
def start() -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        _detach(functools.partial(_admit, theirs, ours))
    return ours


@functools.cache
def _connect() -> Connection:
    ours, theirs = socket.socketpair()
    with theirs:
        socket.send_fds(start(), [b"."], [theirs.fileno()])
    return Connection(ours.detach())


def measure(call: _reference.Call) -> _reference.Figures:
    try:
        _connect().send_bytes(pickle.dumps(call))  # send() would move the tensors to shared memory
        figures: _reference.Figures = _connect().recv()
    except (EOFError, OSError):
        _connect.cache_clear()
        return {"unjudged": "the reference ran out of memory or crashed"}
    return figures
