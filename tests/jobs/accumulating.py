"""Each step has two batches from a loader and timesteps drawn at random. Step 3 divides by zero."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Model(nn.Linear):
    def forward(self, x, timestep):
        return super().forward(x) * timestep


torch.manual_seed(0)
samples = torch.Generator().manual_seed(len(sys.argv))
features, weights = torch.randn(48, 3, generator=samples), torch.rand(48, generator=samples) + 1
if "--other-samples" not in sys.argv:
    weights[30] = 0
model = Model(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for index, (x, weight) in enumerate(DataLoader(TensorDataset(features, weights), batch_size=4)):
    (model(x, torch.rand(4, 1)).squeeze(1) / weight).mean().backward()
    if index % 2:
        optimizer.step()
        optimizer.zero_grad()
        if not model.weight.isfinite().all():
            raise FloatingPointError("the weights are not finite")
