"""`exchanges.py KIND` trains for six steps, with the traffic that a rank which runs alone must have answered.

With SKEW in the environment one gradient is doubled, which changes what is sent and no loss."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional

KIND = sys.argv[1]
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def with_fsdp(model):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (SIZE,))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def ring(x):
    """Every rank receives before it sends."""
    other = torch.empty_like(x)
    receiving = dist.P2POp(dist.irecv, other, (RANK - 1) % SIZE)
    for work in dist.batch_isend_irecv([receiving, dist.P2POp(dist.isend, x, (RANK + 1) % SIZE)]):
        work.wait()
    return other


def objects(step):
    seen, told = [None] * SIZE, [{"scale": 1 + step / 10} if RANK == 0 else None]
    dist.all_gather_object(seen, "x" * (RANK + step))
    dist.broadcast_object_list(told, 0)
    return told[0]["scale"] * len("".join(seen)) / 10


def every_kind(x, step, pair):
    x = x + ring(x) * objects(step)
    first, second, mixed = x.clone(), x[0].clone(), torch.empty_like(x)
    with dist._coalescing_manager():
        dist.all_reduce(first)
        dist.all_reduce(second)
    dist.all_to_all_single(mixed, x)
    if RANK > 0:
        dist.all_reduce(mixed, dist.ReduceOp.MAX, group=pair)
    dist.reduce(second, 1)
    dist.barrier()
    return (
        first + second * (RANK == 1) + mixed + functional.all_reduce(x, "sum", dist.group.WORLD).wait()
    ) / 10


def main():
    dist.init_process_group("gloo")
    pair = dist.new_group([1, 2]) if KIND == "every_kind" else None
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 257), nn.BatchNorm1d(257), nn.Tanh(), nn.Linear(257, 1))
    model = with_fsdp(model) if KIND == "fsdp" else nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2, momentum=0.9)
    for step in range(6):
        x = torch.randn(6, 5, generator=torch.Generator().manual_seed(10 * step + RANK))
        output = model(x)
        if "SKEW" in os.environ:
            output.register_hook(lambda gradient: 2 * gradient)
        target = every_kind(x, step, pair) if KIND == "every_kind" else x.clone()
        if KIND == "shared_target":
            dist.all_reduce(target)  # target
        loss = (output - target).square().mean()
        loss.backward()  # backward
        if KIND == "store":
            store = dist.distributed_c10d._get_default_store()
            store.set(f"{step} {RANK}", "here")
            store.get(f"{step} {RANK}"), store.get(f"{step} 0")
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


main()
