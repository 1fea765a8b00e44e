"""DDP whose last rank makes a NaN in step 5.

With `restart` that rank raises there instead, in the first start only. A URL is the rendezvous.
"""

import os
import sys

import torch
import torch.distributed as dist

restarts = "restart" in sys.argv
url = next((word for word in sys.argv if "://" in word), "env://")
rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
world = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
dist.init_process_group("gloo", init_method=url, rank=rank, world_size=world)
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
data = torch.Generator().manual_seed(rank)

for step in range(8):
    batch = torch.rand(4, 8, generator=data)
    is_due = step == 5 and rank == world - 1
    if is_due and restarts and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        raise RuntimeError("the first start fails")  # raise
    floor = -2 if is_due and not restarts else 1
    target = (batch.mean(1, keepdim=True) + floor).log()  # log
    loss = (model(batch) - target).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
dist.destroy_process_group()
