"""Gradient descent by hand. With --explicit it tells steptrace about its steps."""

import sys

import steptrace
import torch

explicit = "--explicit" in sys.argv
torch.manual_seed(0)
weights = torch.zeros(6, requires_grad=True)
velocity = torch.zeros(6)
if explicit:
    steptrace.track(weights=weights, velocity=velocity)
stream = iter(torch.randn(12, 8, 6))
for _ in range(12):
    x = steptrace.inputs(next(stream)) if explicit else next(stream)
    loss = (x @ weights - x.sum(1)).square().mean()
    loss.backward()
    with torch.no_grad():
        weights -= 0.05 * velocity.mul_(0.9).add_(weights.grad)
    weights.grad = None
    if explicit:
        steptrace.step()
    print(loss.item().hex())
