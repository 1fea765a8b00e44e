"""One variable holds more constants than a point walks, and after them a tensor that changes."""

import pathlib
import types

import torch

world = types.SimpleNamespace(
    cells=[[(row, column) for column in range(60)] for row in range(60)],
    labels=[[("cell", row + column) for column in range(60)] for row in range(60)],
    files=[[pathlib.Path(f"{row}/{column}") for column in range(60)] for row in range(60)],
    more_files=[[pathlib.Path(f"{column}/{row}") for column in range(60)] for row in range(60)],
    position=torch.zeros(2),
)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(4):
    world.position = world.position + 1
    model(torch.ones(2)).sum().backward()
    optimizer.step()
