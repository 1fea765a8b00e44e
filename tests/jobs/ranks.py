"""`ranks.py FAULT [STEP]` trains with DDP, and plants one fault on rank 1. The line to blame names it."""

import ctypes
import datetime
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FAULT = sys.argv[1]
FAULTY_STEP = int(sys.argv[2]) if len(sys.argv) > 2 else 6
STEPS, BATCH, TOKENS = FAULTY_STEP + 4, 4, 20
RANK = int(os.environ["RANK"])


def strikes(fault, step):
    return (fault, step, RANK) == (FAULT, FAULTY_STEP, 1)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return BATCH * (FAULTY_STEP if strikes("uneven", FAULTY_STEP) else STEPS)

    def __getitem__(self, index):
        step = index // BATCH
        if strikes("loader", step):
            time.sleep(600)  # loader
        tokens = torch.randint(TOKENS, (5,), generator=torch.Generator().manual_seed(3 * index + RANK))
        if strikes("index", step) or strikes("finally", step):
            tokens[2] = TOKENS + 7
        return tokens, torch.tensor(0.0 if strikes("nan", step) else 1.0)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(TOKENS, 8)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(8, 1))

    def forward(self, tokens):
        return self.head(self.embed(tokens)).mean((1, 2))  # index


def report(loss, step):
    """The two sums have one size, so leaving out the first does not stop the job at once."""
    total, count = loss.detach().clone(), torch.ones(())
    is_due = not strikes("shift", step)
    if is_due:  # shift
        dist.all_reduce(total)
    dist.all_reduce(count)


def exchange(step, groups):
    width = 5 if strikes("size", step) else 4
    dtype = torch.int32 if strikes("dtype", step) else torch.float32
    wanted = torch.tensor(not strikes("skip", step) and not strikes("timeout", step))
    if wanted:  # skip
        dist.broadcast(torch.zeros(3), 0)
    if strikes("extra", step):  # extra
        dist.barrier()
    dist.all_reduce(torch.ones(width, dtype=dtype))  # size
    if strikes("cycle", step):
        groups = groups[::-1]
    for group in groups:
        dist.all_reduce(torch.ones(2), group=group)  # cycle
    if strikes("send", step):  # send
        dist.send(torch.ones(2), 0)


def mishaps(model, step):
    if strikes("stuck", step):
        time.sleep(600)  # stuck
    if strikes("crash", step):
        ctypes.string_at(8)  # crash
    if strikes("dead", step) and "KILL_RANK" in os.environ:
        os.kill(os.getpid(), signal.SIGKILL)
    if strikes("drift", step):
        model.embed.weight.data.mul_(0.5)  # drift


def train():
    groups = [dist.new_group() for _ in range(2)]
    torch.manual_seed(RANK)
    model = DistributedDataParallel(Model())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for step, (tokens, weights) in enumerate(torch.utils.data.DataLoader(Samples(), BATCH)):  # uneven
        losses = model(tokens).square() * weights
        loss = losses.sum() / weights.sum()  # nan
        loss.backward()
        mishaps(model.module, step)
        if FAULT == "shift":
            report(loss, step)
        else:
            exchange(step, groups)
        optimizer.step()
        optimizer.zero_grad()


dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=15 if FAULT == "timeout" else 600))
try:
    train()
except IndexError:
    if FAULT == "finally":
        dist.barrier()
    raise
except RuntimeError:
    if "END_QUIETLY" in os.environ:  # as if the launcher had been quicker than the exception
        os._exit(1)
    raise
dist.destroy_process_group()
