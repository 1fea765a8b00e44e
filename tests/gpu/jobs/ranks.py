"""One of two ranks on one GPU: `ranks.py STORE [omit]`. With `omit`, rank 1 skips the last all-reduce."""

import os
import sys
import time

import torch
import torch.distributed as dist
from common import DEVICE, ON_GPU, fingerprint, say

RANK = int(os.environ["RANK"])
OMIT = "omit" in sys.argv[2:]


def share(rank, step):
    return torch.randn(1 << 16, generator=torch.Generator().manual_seed(2 * step + rank))


def train():
    weights = torch.zeros(1 << 16, device=DEVICE, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.1)
    for step in range(4):
        weights.grad = share(RANK, step).to(DEVICE)
        dist.all_reduce(weights.grad)
        if not torch.equal(weights.grad.cpu(), share(0, step) + share(1, step)):
            raise ArithmeticError(f"the sum of step {step} is wrong")
        optimizer.step()
        say(f"sums{RANK}", fingerprint([weights]))
    return weights.grad


def reduce_once_more(tensor):
    """Returns whether it finished."""
    work = dist.all_reduce(tensor, async_op=True)
    deadline = time.monotonic() + (3 if OMIT else 30)
    while not work.is_completed() and time.monotonic() < deadline:
        time.sleep(0.01)
    return work.is_completed()


def main():
    # NCCL refuses two ranks on one GPU unless it takes them for two machines.
    os.environ["NCCL_HOSTID"] = f"suite-{RANK}"
    store = dist.FileStore(sys.argv[1], 2)
    dist.init_process_group("nccl" if ON_GPU else "gloo", store=store, rank=RANK, world_size=2)
    tensor = train()
    finished = not (OMIT and RANK == 1) and reduce_once_more(tensor)
    say(f"last{RANK}", [dist.group.WORLD._get_sequence_number_for_group(), finished])
    store.set(f"done{RANK}", "yes")
    store.wait(["done0", "done1"])
    os._exit(0)  # an orderly exit would wait for the collective


main()
