"""Marks collectives complete once they are, without waiting for any."""

import _thread
import contextlib
import ctypes
import threading
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch

from . import _native
from ._entry import describe
from ._guard import guarded

Test = Callable[[], bool]  # whether it has finished. It raises if the collective failed
_POLL_SECONDS = 0.25
_MOST_OPEN = {"gloo": 64, "nccl": 4096}  # in a channel; gloo's hold their tensors
_RELAXED_CAPTURE = 2


def _test_gloo(work: Any, has_future: bool) -> bool:
    if not work.is_completed():
        return False
    if has_future:
        work.get_future().value()
    return True


def _test_nccl(result: Any) -> bool:
    if result.done() and int(result.value()):
        raise RuntimeError("NCCL reported a timeout or an error")
    return bool(result.done())


def _test_event(event: Any) -> bool:
    with torch.cuda.device(event.device):
        return bool(event.query())


def test_for(backend: str, work: Any, is_between_peers: bool) -> Test | None:
    """NCCL's work is not kept, since it holds tensors that the job means to free. There is none for a call
    that runs on the current stream. Other backends may not be safe to ask from another thread."""
    if backend == "gloo":
        return (lambda: True) if work is None else partial(_test_gloo, work, not is_between_peers)
    if backend != "nccl":
        return None
    if work is not None:
        return partial(_test_nccl, work.get_future_result())
    event = torch.cuda.Event()
    event.record()
    return partial(_test_event, event)


class Completions:
    """Polls a channel at its next call, and all of them on a thread that `threading` does not list."""

    def __init__(self) -> None:
        self._open: dict[Hashable, deque[tuple[int, Test]]] = {}
        self._lock = threading.RLock()
        self._stopping = threading.Event()
        self._running = threading.Lock()

    def add(self, channel: Hashable, ticket: int, test: Test, backend: str) -> None:
        with self._lock:
            self._open.setdefault(channel, deque(maxlen=_MOST_OPEN[backend])).append((ticket, test))
        if not self._stopping.is_set() and self._running.acquire(blocking=False):
            _thread.start_new_thread(self._watch, ())

    def poll(self, channel: Hashable) -> None:
        with self._lock:
            calls = self._open.get(channel)
            while calls:
                ticket, test = calls[0]
                error = None
                try:
                    if not test():
                        return
                except RuntimeError as raised:
                    error = _native.encode(describe(raised))
                calls.popleft()
                _native.complete(ticket, None, error)
            self._open.pop(channel, None)

    def _poll_all(self) -> None:
        for channel in list(self._open):
            self.poll(channel)

    def _watch(self) -> None:
        with contextlib.suppress(Exception):
            while not self._stopping.wait(_POLL_SECONDS):
                if self._open and torch.cuda.is_initialized():  # or a query would break the job's capture
                    mode = ctypes.c_int(_RELAXED_CAPTURE)
                    ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
                self._poll_all()
        self._stopping.set()
        self._running.release()

    @guarded
    def finish(self) -> None:
        """A thread that is inside torch while the interpreter shuts down aborts the process."""
        self._stopping.set()
        self._running.acquire(timeout=5)
        self._poll_all()
        self._open.clear()
