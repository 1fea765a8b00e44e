"""Ranks whose states differ in size, and so in stride. Rank 1 alone has a bad loss.

A rank may run up to 20 steps ahead of the others. Each prints the steps at which a snapshot was due.
"""

import math
import mmap
import sys
import time

import bare

WANT_SNAPSHOT = 2
SKEW = 20
steps, bad_step = map(int, sys.argv[1:3])
with open(sys.argv[3], "r+b") as file:
    positions = memoryview(mmap.mmap(file.fileno(), 0)).cast("i")
due = []
mark = bare.mark


def note_and_mark(number):
    if number == bare.BEGINS and bare.api.steptrace_wanted() & WANT_SNAPSHOT:
        due.append(bare.counter.value)
    mark(number)


bare.mark = note_and_mark
for step in bare.steps(steps, size=(16, 100_000, 10_000)[bare.RANK]):
    if (step, bare.RANK) == (bad_step, 1):
        bare.loss.value = math.nan
    positions[bare.RANK] = step
    time.sleep(0.002)
    while step > min(positions) + SKEW:
        time.sleep(0.002)
sys.stdout.write(f"{due}\n")
