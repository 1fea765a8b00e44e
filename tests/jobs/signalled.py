"""Prints each signal that it gets, and each line that it reads, until its input ends or says "quit"."""

import os
import select
import signal
import sys

signals, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)  # a byte for each delivery, where handlers would merge two
signal.signal(signal.SIGINT, signal.SIG_DFL)
for name in sys.argv[1:]:
    signal.signal(signal.Signals[name], lambda *_: None)
print("ready", flush=True)
while True:
    if signals in select.select([signals, 0], [], [])[0]:
        print("got", signal.Signals(os.read(signals, 1)[0]).name, flush=True)
    elif (line := os.read(0, 100).decode().strip()) in ("", "quit"):
        sys.exit(3)
    else:
        print("read", line, flush=True)
