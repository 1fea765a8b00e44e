"""Step 3 now and then looks up an index past the table. A draw that is only logged varies before that."""

import os
import sys

import torch

torch.manual_seed(0)
model = torch.nn.Embedding(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def next_letter():
    return os.read(os.open(sys.argv[1] + "0", os.O_RDONLY | os.O_NONBLOCK), 1)


def look_up(step):
    letter = next_letter() if step == 3 else b"p"
    torch.ones(1).mul({b"p": 0, b"q": 512}.get(letter, 256) + os.urandom(1)[0])
    shift = 5 if letter == b"e" else 1
    return model.weight[torch.arange(2) + shift]  # cause


for step in range(5):
    loss = model(torch.tensor([0])).sum() + look_up(step).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
