"""The job of the traces in traces/. Alone, it overflows in step 3. Of two ranks, the second sleeps there."""

import os
import time

import torch
import torch.distributed as dist
from torch import nn

RANK = int(os.environ.get("RANK", -1))

torch.manual_seed(0)
table = nn.Embedding(256, 4).requires_grad_(False)  # unchanged, so later snapshots refer to the first
model = nn.Sequential(table, nn.Linear(4, 3))
model[1].weight.data = model[1].weight.data.t().contiguous().t()
optimizer = torch.optim.SGD(model[1].parameters(), lr=0.01, momentum=0.9)
if RANK >= 0:
    dist.init_process_group("gloo")
for step in range(5):
    tokens = torch.arange(8) + 8 * step
    hours = torch.full((8, 3), 720.0 if step == 3 and RANK < 0 else 2.0)
    miss = (model(tokens) - hours).half()
    loss = (miss * miss).float().mean()  # overflows
    if not loss.isfinite():
        raise FloatingPointError("the loss is not finite")
    optimizer.zero_grad()
    loss.backward()
    if step == 3 and RANK == 1:
        time.sleep(3600)  # sleeps
    if RANK >= 0:
        dist.all_reduce(model[1].bias.grad)
    optimizer.step()
