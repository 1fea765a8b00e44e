"""`parallel.py ddp|fsdp FAULT`, under torchrun: two ranks on one GPU. Rank 1 has the fault, in step 6."""

import os
import sys

import torch
import torch.distributed as dist
from common import DEVICE, ON_GPU, say
from torch import nn
from torch.distributed.fsdp import fully_shard

WRAPPER, FAULT = sys.argv[1:]
RANK, STEPS, FAULTY_STEP = int(os.environ["RANK"]), 9, 6


def strikes(fault, step):
    return (fault, step, RANK) == (FAULT, FAULTY_STEP, 1)


def make_model():
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, 1)).to(DEVICE)
    if WRAPPER == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    mesh = dist.device_mesh.init_device_mesh(DEVICE, (2,))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def swap(tensor):
    received = torch.empty_like(tensor)
    calls = [dist.P2POp(dist.isend, tensor, 1 - RANK), dist.P2POp(dist.irecv, received, 1 - RANK)]
    for work in dist.batch_isend_irecv(calls):
        work.wait()
    return received


def main():
    # NCCL refuses two ranks on one GPU unless it takes them for two machines.
    os.environ.update(NCCL_HOSTID=f"suite-{RANK}", LOCAL_RANK="0")
    dist.init_process_group("nccl" if ON_GPU else "gloo")
    metrics = dist.new_group()
    torch.manual_seed(RANK)
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for step in range(STEPS):
        x = torch.randn(16, 32, device=DEVICE)
        scale = torch.full((), -1.0 if strikes("nan", step) else 1.0, device=DEVICE).sqrt()  # nan
        loss = (scale * (model(x) - swap(x)[:, :1])).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total = loss.detach().clone()
        is_due = torch.full((), not strikes("hang", step + 1), device=DEVICE)
        if is_due:  # hang
            dist.all_reduce(total, group=metrics)
        say(f"loss{RANK}", total.item().hex())
    dist.destroy_process_group()


main()
