"""Swaps its activation for another function mid-run, which no snapshot can hold."""

import torch

torch.manual_seed(0)
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
activation = torch.tanh
for step in range(12):
    if step == 4:
        activation = torch.sigmoid
    optimizer.zero_grad()
    activation(model(torch.randn(8, 4))).square().mean().backward()
    optimizer.step()
