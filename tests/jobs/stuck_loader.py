"""Two ranks over gloo. In step 3 one sticks in its dataset, and the other waits until gloo gives up."""

import datetime
import os
import threading

import torch
import torch.distributed as dist


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        if index == 3 and dist.get_rank() == 1:
            threading.Event().wait()  # stuck
        return torch.ones(4)


dist.init_process_group("gloo")
impatient = dist.new_group(timeout=datetime.timedelta(seconds=float(os.environ["TIMEOUT"])))
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step, batch in enumerate(torch.utils.data.DataLoader(Data())):
    model(batch).sum().backward()
    dist.all_reduce(model.weight.grad, group=impatient if step == 3 else None)  # waits
    optimizer.step()
