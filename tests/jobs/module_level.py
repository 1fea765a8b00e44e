"""A loop at module level, fed by a generator, with a schedule computed from its counter."""

import itertools
import sys
import time

import torch
from torch import nn

steps = int(sys.argv[1])
torch.manual_seed(0)
data = torch.randn(4096, 9)


def batches():
    for start in itertools.cycle(range(0, len(data), 8)):
        yield data[start : start + 8, :8], data[start : start + 8, 8:]


model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters())
stream = batches()
x, y = next(stream)
iteration, losses = 0, []
while True:
    began = time.time()
    for group in optimizer.param_groups:
        group["lr"] = 1e-2 / (1 + iteration / 50)
    for _ in range(1 + iteration % 2):
        loss = (model(x) - y).square().mean()
        x, y = next(stream)
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
    print(iteration, losses[-1].hex(), flush=True)
    iteration += 1
    if iteration == steps:
        break
