"""Flips one bit in one operator's output: flip.py STEP OPERATOR OCCURRENCE SEED.

With FLIP_IF in the command, the flip happens only while that variable is set, as a replay's is not.
"""

import ctypes
import os
import random
import sys

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode


class Flip(TorchDispatchMode):
    def __init__(self, operator, occurrence, seed):
        super().__init__()
        self.operator, self.left, self.random = operator, int(occurrence), random.Random(seed)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if str(function.overloadpacket) == self.operator:
            self.left -= 1
            if self.left == -1:
                outputs = result if isinstance(result, tuple) else (result,)
                self.flip(self.random.choice([each for each in outputs if each is not None]))
        return result

    def flip(self, tensor):
        offset = sum(
            self.random.randrange(size) * step
            for size, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        bit = self.random.randrange(8 * tensor.element_size())
        byte = ctypes.c_uint8.from_address(tensor.data_ptr() + offset * tensor.element_size() + bit // 8)
        byte.value ^= 1 << bit % 8


def main():
    when, *target = sys.argv[1:5] or (-1, "", 0, "")
    active = "FLIP_IF" not in sys.argv or "FLIP_IF" in os.environ
    torch.manual_seed(0)
    tokens = torch.randint(30, (10, 4, 7))
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)
    model = nn.Sequential(nn.Embedding(30, 16), layer, nn.Linear(16, 30))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for step, batch in enumerate(tokens):
        with Flip(*target) if active and step == int(when) else Flip("", 0, ""):
            loss = nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        optimizer.zero_grad()


main()
