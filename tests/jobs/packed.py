"""Steps with much that is hard to run again without the script. Step 3 takes a row that is not there."""

import sys

import custom_operator  # noqa: F401
import numpy
import torch
from torch import nn

torch.manual_seed(0)
DATASET = torch.randn(40_000, 3, 4, 4)
private = torch.Generator().manual_seed(1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Dropout(0.2))
        self.memory = nn.LSTM(8, 8)
        self.words = nn.Embedding(10, 8, sparse=True)
        self.register_buffer("flat", torch.ones(64))

    def forward(self, images, tokens):
        x = self.image(images.contiguous(memory_format=torch.channels_last)).flatten(2).transpose(1, 2)
        x = self.memory(x)[0] + self.words(tokens)[:, None]
        x = nn.functional.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True)
        waves = torch.fft.rfft(x)
        return (waves.conj() @ waves.mT).real.mean() * self.mischief()

    @torch.no_grad()
    def mischief(self):
        self.flat[8:24:2].uniform_(generator=private)
        torch.mul(self.flat[:8], 2, out=self.flat[32:40])
        self.flat.numpy()[3] += 1  # no operator sees this
        unaligned = torch.from_numpy(numpy.arange(9, dtype="float32")[1:])
        scratch = torch.empty(4).resize_(8).copy_(unaligned)
        scratch.untyped_storage().resize_(0)
        scratch.untyped_storage().resize_(32)
        scratch.fill_(float("inf")).clamp_(max=3)
        try:
            torch.ones(2) @ torch.ones(3)
        except RuntimeError:
            scratch.add_(1)
        return (
            torch.ops.shop.shrink(self.flat, 64.0).sum()
            + scratch.sum()
            + torch.randn(1, dtype=torch.double).item()
        )


model = Model()
dense = torch.optim.AdamW(model.image.parameters(), fused=True)
looped = torch.optim.Adam(model.memory.parameters(), foreach=True)
sparse = torch.optim.SparseAdam(model.words.parameters())
for step in range(int(sys.argv[1])):
    rows = torch.randint(len(DATASET), (4,))
    model(DATASET[rows], rows % 10).backward()
    model.flat.index_select(0, torch.tensor([61 + step]))
    for optimizer in (dense, looped, sparse):
        optimizer.step()
    model.zero_grad()
