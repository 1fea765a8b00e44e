"""Is silent for long after importing torch, as a job that imports more is, and then hangs in step 0."""

import time

import torch

time.sleep(12)
model = torch.nn.Linear(2, 1)
model(torch.ones(2)).sum().backward()
time.sleep(600)  # stuck
