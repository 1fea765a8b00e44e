"""Divides by unwritten memory in step 3. As on a GPU, the NaNs that follow keep no payload."""

import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(5):
    divisor = torch.empty(4)  # uninitialised
    divisor[: 2 if step == 3 else 4] = 2
    x = torch.ones(4) / divisor
    loss = model((x - x).nan_to_num(torch.nan)).sum()
    loss.backward()
    if loss.isnan():
        raise FloatingPointError("the loss is not finite")
    optimizer.step()
