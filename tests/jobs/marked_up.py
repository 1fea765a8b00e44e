"""Overflows in step 3, with markup and terminal escapes in every name, and secrets within reach."""

import os
import pickle

import torch

HOSTILE = '</script><img src=x onerror="alert(1)"><!--\x1b[31m\u202e'


class Grow(torch.nn.Module):
    def forward(self, x):
        password = "correct horse battery"  # noqa: F841
        return x.exp()  # </pre><b>overflow</b>


torch.manual_seed(0)
model = torch.nn.Sequential()
model.add_module("linear" + HOSTILE, torch.nn.Linear(4, 4))
model.add_module("grow" + HOSTILE, Grow())
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
pickle.dumps([torch.nn.utils.clip_grad_norm_, torch.nn.utils.clip_grads_with_norm_])
for step in range(6):
    optimizer.zero_grad()
    model(torch.randn(2, 4) * (1e4 if step == 3 else 1)).mean().backward()
    norm = torch.nn.utils.get_total_norm([each.grad for each in model.parameters()])
    if step % 2:
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    print(norm.item())
    optimizer.step()
raise RuntimeError(f"{HOSTILE} with {os.environ['HF_TOKEN']}")
