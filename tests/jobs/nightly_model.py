"""The model of nightly.py. The tests' commits edit it."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(16, 32), nn.Linear(32, 1)
        self.dropout = nn.Dropout(0.1)

    def forward(self, batch, step, rank):
        approximate = "none"
        hidden = self.first(batch)
        hidden = nn.functional.gelu(hidden, approximate=approximate)  # change
        return self.second(self.dropout(torch.tanh(hidden)))
