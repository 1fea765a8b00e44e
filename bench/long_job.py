"""`long_job.py BAD_STEP [MIB]` trains a tiny model until its loss overflows in that step, and raises.

MIB more of state change in every step.
"""

import sys

import torch
from torch import nn

PARTS = 4


def main() -> None:
    bad_step, extra = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    torch.manual_seed(0)
    model = nn.Linear(8, 1, bias=False)
    for part in range(PARTS if extra else 0):
        model.register_buffer(f"average{part}", torch.full(((extra << 18) // PARTS,), part / PARTS))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2)
    for step in range(2 * bad_step):
        features = torch.randn(16, 8)
        error = model(features) - features[:, :1] * (1e30 if step == bad_step else 1)
        loss = (error * error).mean()  # planted
        if not loss.isfinite():
            raise FloatingPointError("the loss is not finite")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for average in model.buffers() if extra else ():
            average.add_(1)


if __name__ == "__main__":
    main()
