"""A loop that depends on every class of state, over several epochs of a loader."""

import argparse
import random

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--unseeded", action="store_true")
args = parser.parse_args()

VOCABULARY, WIDTH, ACCUMULATION = 40, 16, 2
DTYPES = [
    "bfloat16",
    "float16",
    "float64",
    "float8_e4m3fn",
    "float8_e5m2",
    "complex64",
    "int8",
    "int16",
    "bool",
]


class Noisy(Dataset):
    def __init__(self):
        self.tokens = torch.randint(VOCABULARY, (48, 7))

    def __len__(self):
        return len(self.tokens)

    def __getitem__(self, index):
        return {"tokens": self.tokens[index], "gain": 1 + torch.rand(()), "name": f"document {index}"}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.block = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Dropout(0.2))
        self.norm = nn.BatchNorm1d(WIDTH)
        self.transposed = nn.Parameter(torch.randn(WIDTH, WIDTH).t() / 4)
        self.with_gaps = nn.Parameter(torch.ones(2 * WIDTH)[::2])
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embed.weight
        self.calls = 0
        for name in DTYPES:
            self.register_buffer(f"last_{name}", torch.zeros(WIDTH).to(getattr(torch, name)))

    def forward(self, tokens):
        self.calls += 1
        x = checkpoint(self.block, self.embed(tokens), use_reentrant=self.calls % 2 == 0)
        x = self.norm((x @ self.transposed * self.with_gaps).flatten(0, 1).float())
        for buffer in self.buffers(recurse=False):
            remembered = (buffer.real if buffer.is_complex() else buffer).float()
            x = x + remembered / 50
            buffer.copy_(x[0].detach() + remembered / 2)
        return self.head(x) / (1 + self.calls / 100)


def main():
    if not args.unseeded:
        torch.manual_seed(1)
        random.seed(2)
        np.random.seed(3)
    private = [torch.Generator().manual_seed(4), np.random.default_rng(5), random.Random(6)]
    loader = DataLoader(Noisy(), batch_size=4, shuffle=True, num_workers=args.workers)
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 40)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**21, growth_interval=3)
    average = 0.0
    for _ in range(4):
        for index, batch in enumerate(loader):
            with torch.autocast("cpu", dtype=torch.float16):
                logits = model(batch["tokens"][:, :-1])
            loss = nn.functional.cross_entropy(logits.float(), batch["tokens"][:, 1:].flatten())
            noise = random.random() + np.random.rand() + private[1].random() + private[2].gauss()
            noise += torch.rand((), generator=private[0]).item() + len("".join(batch["name"])) / 100
            loss = loss * batch["gain"].mean() * (1 + noise / 20) / (1 + average / 10)
            scaler.scale(loss).backward()
            average = 0.9 * average + 0.1 * loss.item()
            if (index + 1) % ACCUMULATION == 0:
                scaler.step(optimizer)
                scaler.update()
                scheduler.step()
                optimizer.zero_grad()
                print(loss.item().hex(), scaler.get_scale())


if __name__ == "__main__":
    main()
