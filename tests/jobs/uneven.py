"""Ranks whose states differ in size, and so in stride. Rank 1 alone has a bad loss, and rank 2 starts late.

Each prints the steps at which a snapshot was due.
"""

import math
import sys
import time

import bare

WANT_SNAPSHOT = 2
steps, bad_step = map(int, sys.argv[1:])
due = []
mark = bare.mark


def note_and_mark(number):
    if number == bare.BEGINS and bare.api.steptrace_wanted() & WANT_SNAPSHOT:
        due.append(bare.counter.value)
    mark(number)


bare.mark = note_and_mark
time.sleep(0.3 * (bare.RANK == 2))
for step in bare.steps(steps, size=(16, 100_000, 10_000)[bare.RANK]):
    if (step, bare.RANK) == (bad_step, 1):
        bare.loss.value = math.nan
    time.sleep(0.002)
sys.stdout.write(f"{due}\n")
