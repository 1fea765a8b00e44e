"""Data-parallel training through the native API and plain sockets, so that a rank starts in milliseconds.

Arguments: `nan=RANK`, `exit=RANK`, `hang=RANK` or `evaluate=RANK` for step 5; `steps=N`; and for every
rank to do as it starts, `visit=HOST:PORT`, `tell=VARIABLE` and `save=PATH`.
"""

import ctypes
import os
import socket
import struct
import sys
import time
from pathlib import Path

WEIGHT, GRADIENT, VARIABLE, INPUT, LOSS = 1, 4, 10, 16, 17
STEP_BEGINS, INPUTS_READY, LOSS_READY, UPDATE_BEGINS, STEP_ENDS = range(1, 6)
SIZE = 1024
FILE = os.fsencode(__file__)

options = dict(word.split("=") for word in sys.argv[1:])
rank, world = next(
    (int(os.environ[index]), int(os.environ[count]))
    for index, count in [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_NTASKS"),
    ]
    if index in os.environ
)
library = ctypes.CDLL(os.environ["STEPTRACE_LIBRARY"])


class Buffer(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_uint32),
        ("line", ctypes.c_int32),
        ("file", ctypes.c_char_p),
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("count", ctypes.c_uint64),
        ("role", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
    )


def register(name, role, data, dtype=b"float64"):
    buffer = Buffer(ctypes.sizeof(Buffer), 0, FILE, name, dtype, ctypes.addressof(data), len(data), role)
    assert library.steptrace_register(ctypes.byref(buffer))
    return data


def mark(which):
    library.steptrace_mark(which, None, FILE, sys._getframe(1).f_lineno)


def kernel(name, output, values, *inputs):
    pointers = [ctypes.addressof(each) for each in (output, *inputs)]
    array = (ctypes.c_void_p * len(pointers))(*pointers)
    library.steptrace_kernel_begin(name, array, ctypes.c_size_t(len(array)), FILE, sys._getframe(1).f_lineno)
    output[:] = list(values)
    library.steptrace_kernel_end(None)


def connect(address):
    for _ in range(1000):
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            time.sleep(0.02)
    sys.exit(f"nobody listens at {address}")


def meet():
    """As with Gloo, the ranks exchange ports at the rendezvous, and then connect to those."""
    rendezvous = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if rank > 0:
        with socket.create_server(("", 0)) as server, connect(rendezvous) as link:
            link.sendall(struct.pack("ii", rank, server.getsockname()[1]))
            return [server.accept()[0]]
    with socket.create_server(("", rendezvous[1])) as server:
        callers = [server.accept() for _ in range(world - 1)]
    ports = sorted((*struct.unpack("ii", link.recv(8)), host) for link, (host, _) in callers)
    return [socket.create_connection((host, port)) for _, port, host in ports]


def receive(link):
    data = link.recv(8 * SIZE, socket.MSG_WAITALL)
    if len(data) < 8 * SIZE:
        time.sleep(0.3)  # so that the victims end after the cause
        sys.exit("another rank is gone")
    return struct.unpack(f"{SIZE}d", data)


def add_up(links, values):
    if rank > 0:
        links[0].sendall(bytes(values))
        return receive(links[0])
    total = [sum(each) for each in zip(values, *map(receive, links), strict=True)]
    for link in links:
        link.sendall(struct.pack(f"{SIZE}d", *total))
    return total


def is_planted(fault):
    return options.get(fault) == str(rank)


def look_around():
    if "tell" in options:
        print(f"rank {rank} has {os.environ.get(options['tell'])}", flush=True)
    if "visit" in options:
        host, port = options["visit"].split(":")
        with socket.socket() as visitor:
            print(f"rank {rank} visited: {visitor.connect_ex((host, int(port))) == 0}", flush=True)
    if "save" in options:
        Path(options["save"]).write_text(str(time.time()))


def train():
    library.steptrace_init()
    links = meet()
    step = register(b"step", VARIABLE, (ctypes.c_int64 * 1)(), b"int64")
    weights = register(b"weights", WEIGHT, (ctypes.c_double * SIZE)())
    errors = register(b"errors", GRADIENT, (ctypes.c_double * SIZE)())
    batch = register(b"batch", INPUT, (ctypes.c_double * SIZE)())
    loss = register(b"loss", LOSS, (ctypes.c_double * 1)())
    while step[0] < int(options.get("steps", 8)):
        mark(STEP_BEGINS)
        batch[:] = [(index * (rank + 2) + step[0]) % 7 for index in range(SIZE)]
        mark(INPUTS_READY)
        differences = (weight - target for weight, target in zip(weights, batch, strict=True))
        kernel(b"subtract", errors, differences, weights, batch)
        kernel(b"square", loss, [sum(error * error for error in errors)], errors)
        mark(LOSS_READY)
        if step[0] == 5 and is_planted("exit"):
            os._exit(7)
        if step[0] == 5 and is_planted("hang"):
            time.sleep(600)
        for _ in range(40 * (step[0] == 5 and is_planted("evaluate"))):
            time.sleep(0.1)
            mark(INPUTS_READY)
        total = add_up(links, errors)
        mark(UPDATE_BEGINS)
        rate = float("nan") if step[0] == 5 and is_planted("nan") else 0.1
        updated = (old - rate * each for old, each in zip(weights, total, strict=True))
        kernel(b"descend", weights, updated)  # descend
        mark(STEP_ENDS)
        step[0] += 1


look_around()
train()
