"""Holds a variable of each kind that the encoding knows. It prints whether the adapter let go of them."""

import collections
import dataclasses
import enum
import gc
import sys
import types

import numpy as np
import torch

Pair = collections.namedtuple("Pair", "left right")


class Shuffled(list):
    def __iter__(self):
        raise AssertionError("the job's own method ran")


class Key(str, enum.Enum):  # noqa: UP042, since this kind prints as another text than it equals
    MASK = "mask"


class Slotted:
    __slots__ = ("count", "unset")


@dataclasses.dataclass
class Sample:
    label: str
    weight: float


def counter():
    calls = 0

    def count():
        nonlocal calls
        calls += 1

    return count


class Model(torch.nn.Linear):
    def forward(self, x, **_):
        return super().forward(x)


def references():
    gc.collect()
    held = (token, shape, box, count, slotted, model, model.weight, optimizer, steady, Sample)
    return [sys.getrefcount(each) for each in held], sys.getallocatedblocks()


model = Model(2, 1)
optimizer = torch.optim.Adam(model.parameters())
token, shape, steady = "stays the same", (7, 9), torch.ones(2)
box, count, slotted = types.SimpleNamespace(still=1), counter(), Slotted()
box.itself = box
counts = []
for step in range(int(sys.argv[1])):
    if step in (100, 600):
        counts.append(references())
    numbers = [step, -0.0, 1e22, float("inf"), -float("nan"), None, True, 2**70]
    text = f'{step} "é\\\n\udcff😀'
    mapping = {"a": step, 2.5: [step, "b"], None: steady}
    kinds = Pair(Shuffled([step]), collections.deque([{step}]))
    size = shape if step else ()
    activation = "gelu" if step > 1 else counter
    small, grid = np.float32(step), np.full(2, step)
    box.moving = slotted.count = step
    count()
    extra = {"sample": Sample("cat", 0.5), "sparse": torch.eye(2).to_sparse(), "again": steady}
    model(steady, **extra, **{Key.MASK: 1}).sum().backward()
    del extra
    optimizer.step()
if counts:
    (before, blocks), (after, more_blocks) = counts
    print(before == after, more_blocks - blocks)
