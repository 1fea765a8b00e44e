"""torch.compile around the model, or around the whole step. Prints the graphs that it compiled."""

import sys

import torch
from torch import nn


def backend(graph, inputs):
    print("graph", [node.name for node in graph.graph.nodes if node.op.startswith("call")])
    return graph.forward


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Dropout(0.1), nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.05)


def train(x):
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


if sys.argv[1] == "model":
    model = torch.compile(model, backend=backend)
else:
    train = torch.compile(train, backend=backend)
for _ in range(8):
    print(train(torch.randn(4, 8)).item().hex())
