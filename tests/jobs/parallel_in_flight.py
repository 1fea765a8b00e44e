"""Rank 0 has a receive in flight at each top of its loop, and waits for it before the model is called."""

import torch
import torch.distributed as dist


def main():
    dist.init_process_group("gloo")
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    work = None
    for step in range(4):
        if step and dist.get_rank() == 1:
            dist.send(torch.tensor([float(step)]), 0)
        if work is not None:
            work.wait()
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        if step < 3 and dist.get_rank() == 0:
            inbox = torch.empty(1)
            work = dist.irecv(inbox, 1)
    dist.destroy_process_group()


main()
