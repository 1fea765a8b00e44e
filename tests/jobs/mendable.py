"""Fails in step 6, whose batch holds a negative weight. The tests mend it by flags, and by editing a copy."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--data", choices=["raw", "cleaned", "healthy", "other"], default="raw")
parser.add_argument("--rate", type=float, default=0.01)
parser.add_argument("--width", type=int, default=4)
parser.add_argument("--steps", type=int, default=8)
options = parser.parse_args()


def main():
    torch.manual_seed(options.data == "other")
    features, weights = torch.randn(32, 3), torch.rand(32)
    if options.data in ("raw", "cleaned"):
        weights[25] = -1
    if options.data == "cleaned":
        weights = weights.abs()
    model = nn.Sequential(nn.Linear(3, options.width), nn.Dropout(0.1), nn.Linear(options.width, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=options.rate, momentum=0.5)
    for step, (x, weight) in enumerate(DataLoader(TensorDataset(features, weights), batch_size=4)):
        if step == options.steps:
            break
        miss = model(x).squeeze(1) - 1  # miss
        scale = weight.sqrt()  # root
        loss = (scale * miss * miss).mean()
        if not loss.isfinite():
            raise FloatingPointError("the loss is not finite")
        optimizer.zero_grad()
        loss.backward()  # backward
        optimizer.step()


main()
