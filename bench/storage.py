"""Measures staging a snapshot against memcpy, and writing it as HDF5 against write(2), on one thread.

The job is this file too. Neither write is synced, and both go to new files in one directory.
"""

import ctypes
import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from gauges import MIB, job, recording, say_ratio, warm_free_pages

SIZE, TENSORS, WARM_UP, TURNS = 512 * MIB, 128, 4, 11


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def take_turns(trace: Path) -> None:
    import numpy
    from simulated_ranks import site
    from simulated_run import add
    from steptrace import _native
    from steptrace._native import Kind, Role

    memory = mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE)  # unlike NumPy's own, it is aligned as PyTorch's is
    state = numpy.frombuffer(memory, numpy.float32).reshape(TENSORS, -1)
    numpy.random.default_rng(0).standard_normal(dtype=numpy.float32, out=state)
    copy = numpy.frombuffer(mmap.mmap(-1, SIZE), numpy.uint8)
    plain: list[Path] = []

    def stage() -> None:
        entry = _native.begin(site(Kind.SNAPSHOT))
        for index, tensor in enumerate(state):
            fields = Role.WEIGHT, _native.STORE, 4, 1, -1, tensor.ctypes.data, 0, 0
            layout = bytes((ctypes.c_int64 * 2)(tensor.size, 1))
            add(entry, b"%d" % index, b"float32", _native.VIEW.pack(_native.VIEW.size, *fields), layout)
        _native.commit(entry, 0, None)

    def await_file() -> None:
        while not (trace / f"attempt-0/rank-0/snapshot-{_native.step():09}.h5").exists():
            time.sleep(0.001)

    def write() -> None:
        plain.append(trace.with_name(f"plain-{_native.step()}"))
        with plain[-1].open("wb", buffering=0) as file:
            file.write(state.data)

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # or staging would use every free core
    _native.attach((ctypes.c_char_p * 2)(b"false"), b"/")
    turns = []
    for _ in range(WARM_UP + TURNS):
        state[:] += 1
        copying = timed(lambda: ctypes.memmove(copy.ctypes.data, state.ctypes.data, SIZE))
        warm_free_pages(3 * SIZE)
        turns.append([copying, timed(stage), timed(await_file)])
        time.sleep(0.3)  # the recorder removes an older snapshot, as is done here
        warm_free_pages(3 * SIZE)
        turns[-1].append(timed(write))
        if len(plain) > 2:
            plain.pop(0).unlink()
        _native.commit(_native.begin(site(Kind.UPDATE)), 0, None)
    _native.commit(_native.begin(site(Kind.EXIT)), 0, None)
    print(json.dumps(turns[WARM_UP:]))


def measure() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        trace = Path(scratch, "run")
        command = recording(trace, job("storage.py", trace), "--snapshot-every", 1, "--disk-budget", 6 * SIZE)
        turns = json.loads(subprocess.check_output(command))
    copying, _, _, writing = (SIZE / min(times) / 1e9 for times in zip(*turns, strict=True))
    say_ratio(
        f"staging over memcpy (at best {copying:.1f} GB/s)", [turn[1] / turn[0] for turn in turns], 1.25
    )
    say_ratio(f"HDF5 over write (at best {writing:.1f} GB/s)", [turn[2] / turn[3] for turn in turns], 1.2)
    best = [min(times) for times in zip(*turns, strict=True)]
    print(f"  best over best: staging {best[1] / best[0]:.2f}x, HDF5 {best[2] / best[3]:.2f}x")


if __name__ == "__main__":
    if sys.argv[1:]:
        take_turns(Path(sys.argv[1]))
    else:
        measure()
