"""A job without PyTorch whose step 4 goes as the next letter in a named pipe says. Each rank has its pipe."""

import contextlib
import ctypes
import math
import os
import random
import signal
import sys
import time

import bare

jitter, scale, scaled, spare = buffers = [ctypes.c_float() for _ in range(4)]
chance = random.SystemRandom()


@contextlib.contextmanager
def kernel(name, *used):
    pointers = (ctypes.c_void_p * len(used))(*map(ctypes.addressof, used))
    line = sys._getframe(2).f_lineno
    bare.api.steptrace_kernel_begin(name, pointers, ctypes.c_size_t(len(used)), b"flaky.py", line)
    yield
    bare.api.steptrace_kernel_end(None)


def next_letter():
    pipe = os.open(f"{sys.argv[1]}{bare.RANK}", os.O_RDONLY | os.O_NONBLOCK)
    return os.read(pipe, 1).decode()


for step in bare.steps(6):
    for number, buffer in enumerate(buffers):
        bare.register(b"buffer%d" % number, b"float32", buffer, 0)
        buffer.value = -1
    letter = next_letter() if step == 4 else "p"
    with kernel(b"measure", jitter):  # leads nowhere, and is least after a p and most after a q
        jitter.value = {"p": 0, "q": 2}.get(letter, 1) + chance.random()
    if letter == "b":
        with kernel(b"detour", spare):  # branch
            spare.value = 1
    with kernel(b"choose", scale):  # cause
        scale.value = {"n": 1e30, "r": 3}.get(letter, 2)
    with kernel(b"square", scale, scaled):  # crash
        scaled.value = math.inf if scale.value > 1e20 else scale.value**2
        if letter == "c":
            os.kill(os.getpid(), signal.SIGSEGV)
    if letter in "bx":
        sys.exit(1)
    if letter == "h":
        time.sleep(60)
    bare.loss.value = scaled.value
