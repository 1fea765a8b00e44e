"""A model compiled by Inductor, whose generated kernel makes a NaN in step 5."""

import torch


@torch.compile  # compiled
def energy(x, floor):
    return (x.square() + floor).sqrt().mean()


torch.manual_seed(0)
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(7):
    loss = energy(model(torch.randn(2, 4)), torch.tensor(-9.0 if step == 5 else 1.0))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
