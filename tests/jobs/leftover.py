"""Queues a mask for each step. One step has no use for its mask, and the check after the loop objects."""

import sys

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 1)
        self.masks, self.sizes = [], []

    def forward(self, x):
        self.masks.append(torch.rand(4) > 0.2)
        if len(x) not in self.sizes:  # a cache that grows too, and is harmless
            self.sizes.append(len(x))
        if x.sum() > 0:  # leftover
            x = x * self.masks.pop()
        return self.layer(x)

    def close(self):
        if self.masks and "unrelated" not in sys.argv:
            raise RuntimeError("a mask was never used")


torch.manual_seed(0)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(12):
    batch = torch.rand(3 if step == 4 else 2, 4) * (-1 if step == 7 else 1)
    loss = model(batch).square().mean()
    if "overflow" in sys.argv:
        print((loss.detach().half() * (1e9 if step == 11 else 1)).item())  # overflow
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
model.close()
raise RuntimeError("the disk is full")
