"""One step of operators whose operands are awkward to write down."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(2):
    x = torch.arange(24.0).reshape(2, 3, 4) + step
    loss = model(x).mean()
    torch.add(x.permute(2, 0, 1)[1:], x[0, :, 1].expand(3, 2, 3), alpha=2)  # strided
    torch.rand_like(x)  # random
    try:  # noqa: SIM105
        torch.div(x, x, rounding_mode="'\n\"\"\"); print('run' + 'away') # é")  # text
    except RuntimeError:
        pass
    loss.backward()
    optimizer.step()
