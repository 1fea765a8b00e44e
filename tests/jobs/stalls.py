"""A job without PyTorch that stalls in step 3. Its arguments say how, one for each rank."""

import ctypes
import os
import re
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import bare

TRACE = Path(os.environ["STEPTRACE_TRACE"])
WORK_SECONDS = float(os.environ.get("WORK_SECONDS", "5"))


def for_a_while():
    end = time.monotonic() + WORK_SECONDS
    while time.monotonic() < end:
        yield
        time.sleep(0.05)


def bystander():
    threading.Event().wait()


def sleep():
    threading.Thread(target=bystander, daemon=True).start()
    threading.Event().wait()  # sleep


def hold_the_gil():
    ctypes.PyDLL(None).pause()  # hold_the_gil


def spin_in_c():
    re.fullmatch("(a+)+b", "a" * 100)  # spin_in_c


def spin():
    def añadir_一(number):
        while True:
            number = abs(number)

    añadir_一(0)


def poll_and_print():
    near, far = socket.socketpair()
    with open(TRACE.parent / "log", "a") as log:
        while True:
            os.write(near.fileno(), bytes(50_000))
            os.read(far.fileno(), 50_000)
            print("waiting " * 1000, flush=True)
            print("waiting", file=log, flush=True)
            time.sleep(0.02)


def leave_a_worker():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork() == 0:
        os.setsid()
    (TRACE.parent / f"pid-{os.getpid()}").touch()
    (TRACE.parent / f"pid-{os.getppid()}").touch()
    sleep()


def die():
    await_file("*/rank-0/snapshot-*3.h5")
    await_file("*/rank-2/snapshot-*3.h5")
    os._exit(1)


def await_file(pattern):
    while not list(TRACE.glob(pattern)):
        time.sleep(0.05)


def pause_until_watched():
    await_file("*/*/stacks.h5")


def pause_until_hung():
    await_file("stall*.h5")


def evaluate():
    for _ in for_a_while():
        bare.api.steptrace_progress()
    (TRACE.parent / "done").touch()


def write_one_file():
    with open(os.environ.get("CHECKPOINT", TRACE.parent / "checkpoint"), "wb", buffering=0) as file:
        for _ in for_a_while():
            file.write(bytes(100_000))
    (TRACE.parent / "done").touch()


def write_many_files():
    for number, _ in enumerate(for_a_while()):
        (TRACE.parent / f"shard-{number}").write_bytes(bytes(100_000))
    (TRACE.parent / "done").touch()


def write_in_a_child():
    if os.fork() == 0:
        write_one_file()
        os._exit(0)
    os.wait()


def wait():
    while not (TRACE.parent / "done").exists():
        time.sleep(0.05)


def load():
    for _ in for_a_while():
        Path(bare.api._name).read_bytes()
    (TRACE.parent / "done").touch()


how = sys.argv[1 + bare.RANK]
if how == "load":
    load()
for step in bare.steps(6):
    if step == 0:  # as a first collective would
        for rank in range(len(sys.argv) - 1):
            await_file(f"*/rank-{rank}")
    if step == int(os.environ.get("STALL_STEP", "3")) and how != "load":
        globals()[how]()  # loop
