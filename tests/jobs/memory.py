"""A model with hand-managed buffers, and the memory faults named on the command line.

Native code fills `scaled` in every step, and `slots` is filled piece by piece. With "traps", NumPy also
changes a buffer in every step and clips a weight in some, and native code copies what may be a NaN.
None of that is a cause. A fault's line ends with a comment that names it.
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
        if "preallocated" in faults:
            self.spare = torch.empty(WIDTH)  # preallocated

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
        if "traps" in faults and step % 3 == 0:
            self.first.weight.detach().numpy()[0] *= 0.9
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
        if "traps" in faults:
            self.variances.numpy()[0] *= 0.99
            copy = torch.zeros_like(slots)
            ctypes.memmove(copy.data_ptr(), slots.data_ptr(), 4 * slots.numel())
            slots = slots.nan_to_num() + copy
        if "resize" in faults:
            grown = torch.ones(BATCH - 1, WIDTH).resize_(BATCH, WIDTH)  # resize
            grown[-1, : WIDTH - planted("resize", step)] = 1
            slots = slots * grown
        if planted("preallocated", step):
            slots = slots + self.spare
        return self.second(slots[order])


torch.manual_seed(0)
model = Model()
optimizer = torch.optim.RMSprop(model.parameters(), 0.001)
for step in range(STEPS):
    loss = model(torch.randn(BATCH, WIDTH), step).square().mean()
    if "moment" in faults and not loss.isfinite():
        raise FloatingPointError
    if planted("segfault", step):
        ctypes.string_at(8)  # segfault
    if planted("sleep", step):
        time.sleep(600)  # sleep
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if planted("moment", step + 1):
        optimizer.state[model.first.bias]["square_avg"].numpy()[0] = -5  # moment
    print(loss.item().hex())
