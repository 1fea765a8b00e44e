"""A job for nightly checks. The tests copy it into a repository, with its model and a data file."""

import os
import sys

import torch
import torch.distributed as dist
from nightly_model import Model

if "RANK" in os.environ:
    dist.init_process_group("gloo")
rank = dist.get_rank() if dist.is_initialized() else 0
if "unseeded" not in sys.argv:
    torch.manual_seed(0)
model = Model()
if dist.is_initialized():
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
with open("data/offset.txt") as file:
    offset = float(file.read())
generator = torch.Generator().manual_seed(rank)
for step in range(int(sys.argv[1])):
    batch = torch.randn(8, 16, generator=generator) + offset
    loss = model(batch, step, rank).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
