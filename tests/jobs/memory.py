"""A model with hand-managed buffers, and the memory faults named on the command line.

Native code fills `scaled` in every step, `slots` is filled piece by piece, and with "decay" NumPy changes a
buffer in every step: all harmlessly.
A fault's line ends with a comment that names it.
"""

import ctypes
import sys
import time

import torch
from torch import nn

faults = set(sys.argv[1:])
WIDTH, BATCH, STEPS, WHEN = 8, 6, 14, 9
torch.use_deterministic_algorithms("deterministic" in faults)


def planted(name, step):
    return name in faults and step == WHEN


class Halves(torch.autograd.Function):
    @staticmethod
    def forward(context, x, step):
        context.step = step
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        result = torch.empty_like(gradient)  # gradient
        result[: BATCH // 2] = gradient[: BATCH // 2]
        if not planted("gradient", context.step):
            result[BATCH // 2 :] = gradient[BATCH // 2 :]
        return result, None


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 1)
        self.register_buffer("variances", torch.ones(WIDTH))
        self.workspace = torch.zeros(3 * WIDTH)

    def forward(self, x, step):
        slots = torch.empty(BATCH, WIDTH)  # harmless
        self.workspace.fill_(2)
        scaled, spread = self.workspace[:WIDTH], self.workspace[WIDTH : 2 * WIDTH]
        order = torch.arange(BATCH)
        count = WIDTH + 3 * planted("overrun", step)
        source = torch.full((2 * WIDTH,), -0.5)
        ctypes.memmove(scaled.data_ptr(), source.data_ptr(), 4 * count)  # overrun
        if planted("native_nan", step):
            scaled.numpy()[2] = float("nan")  # native_nan
        if planted("index", step):
            ctypes.memset(order.data_ptr() + 8, 0x7F, 2)  # index
        if planted("dormant", step + 4):
            self.variances.numpy()[3] = -1  # dormant
        hidden = torch.empty(BATCH, WIDTH)  # rows
        rows = BATCH - 2 * planted("rows", step)
        hidden[:rows] = Halves.apply(self.first(x), step)[:rows] * scaled.clone()
        for row in range(BATCH):
            slots[row] = hidden[row] * (spread * 4).sqrt()
        if step >= WHEN or "dormant" not in faults:
            slots = slots / (self.variances + 1e-5).sqrt()
        if planted("log", step) or planted("rows", step):
            slots = slots / (hidden.abs() - float(planted("log", step))).sqrt()  # log
        if planted("late", step + 1):
            self.variances.numpy()[3] = -1  # late
        if "decay" in faults:
            self.variances.numpy()[0] *= 0.99
        return self.second(slots[order])


torch.manual_seed(0)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(STEPS):
    loss = model(torch.randn(BATCH, WIDTH), step).square().mean()
    if planted("segfault", step):
        ctypes.string_at(8)  # segfault
    if planted("sleep", step):
        time.sleep(600)  # sleep
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item().hex())
