"""A timeout's ValueError arrives while the adapter prints a batch of numbers."""

import signal
import time

import torch


class Model(torch.nn.Linear):
    def forward(self, x, numbers):
        return super().forward(x)


def time_out(number, frame):
    raise ValueError("too slow")


signal.signal(signal.SIGALRM, time_out)
model = Model(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    model(torch.ones(2), []).sum().backward()
    optimizer.step()
arguments = torch.ones(2), [1e300 / 7] * 500_000
try:
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    model(*arguments)
    time.sleep(5)
except ValueError as error:
    print(error)
