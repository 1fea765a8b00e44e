"""A small attention model with harmless traps, and the faults named on the command line.

A fault's line ends with a comment that names it.
"""

import os
import random
import sys
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

faults = set(sys.argv[1:])
averages = [0.0]
TOKENS, LENGTH, WIDTH, BATCH, STEPS, WHEN = 50, 6, 16, 4, 20, 9


def planted(name, step=WHEN):
    return name in faults and step == WHEN


@torch.library.custom_op("test::jitter", mutates_args=())
def jitter(x: torch.Tensor) -> torch.Tensor:
    """Stands for a kernel that adds with atomics."""
    return x * (1 + 1e-4 * torch.from_numpy(np.random.default_rng().standard_normal(x.shape)).float())


jitter.register_autograd(lambda context, gradient: gradient)


class Samples(Dataset):
    def __init__(self):
        self.tokens = torch.randint(TOKENS, (STEPS * BATCH, LENGTH))
        self.labels = self.tokens[:, 0] % 3
        self.weights = torch.ones(STEPS * BATCH)
        where = WHEN * BATCH + 2
        if "token" in faults:
            self.tokens[where, 4] = 2**53 + 1
        if "label" in faults:
            self.labels[where] = 3
        if "relabel" in faults:
            self.labels[where] = (self.labels[where] + 1) % 3  # relabel
        if "corrupt_sample" in faults:
            self.weights[where] = float("nan")

    def __len__(self):
        return len(self.tokens)

    def __getitem__(self, index):
        if planted("unreadable", index // BATCH):
            raise OSError("sample is unreadable")  # unreadable
        return self.tokens[index], self.labels[index], self.weights[index]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(TOKENS, WIDTH)
        self.drop = nn.Dropout(0.1)
        self.head = nn.Linear(WIDTH, 3)
        self.register_buffer("mask", torch.full((LENGTH, LENGTH), float("-inf")).triu(1))
        nn.init.normal_(self.head.bias, std=0.2 if "init" in faults else 0.1)  # init

    def forward(self, tokens, step):
        x = self.drop(self.embed(tokens))  # token
        scores = x @ x.transpose(1, 2) / 4 + self.mask
        if planted("masked_row", step):
            scores = scores.masked_fill(torch.arange(LENGTH) == 0, float("-inf"))
        x = scores.softmax(-1) @ x  # masked_row
        if "jitter" in faults:
            x = jitter(x)  # jitter
        x = F.gelu(x, approximate="tanh" if planted("argument", step) else "none")  # argument
        if planted("extra_op", step):
            x = x.clamp(-0.5, 0.5)  # extra_op
        if planted("shape", step) or "shape_at_once" in faults:
            x = x @ torch.ones(3, 3)  # shape
        return self.head(x.mean(1))


def after_update(step, model, optimizer, history):
    """This runs after a step's update, and so belongs to the next step."""
    if planted("learning_rate", step + 1):
        optimizer.param_groups[0]["lr"] *= 3  # learning_rate
    if planted("nan_rate", step + 1):
        optimizer.param_groups[0]["lr"] = float("nan")
    if planted("eval_mode", step + 1):
        model.eval()  # eval_mode
    if planted("weight", step + 1):
        model.head.weight.data.mul_(0.99)  # weight
    if planted("torch_draw", step + 1):
        torch.rand(3)  # torch_draw
    if planted("python_draw", step + 1):
        random.random()  # python_draw
    if planted("dormant", step + 6):
        history[0] = history[1] / history[2]  # dormant
    if planted("python_nan", step + 6):
        averages.append(torch.ones(0).mean().item())  # python_nan
    if planted("stale_table", step + 6):
        history[0] = history[0] + 0.25  # stale_table
    if planted("raise", step + 1):
        raise KeyError("<b>metric</b>\x1b[31m")  # raise
    if planted("exit", step + 1):
        sys.exit(3)
    if planted("hang", step + 1):
        time.sleep(600)
    if planted("once", step + 1) and "FAIL_ONCE" in os.environ:
        raise RuntimeError("the disk was full")


def main():
    random.seed(0)
    torch.manual_seed(1 if "seed" in faults else 0)  # seed
    loader = DataLoader(Samples(), batch_size=BATCH)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    scaler = torch.amp.GradScaler(
        "cpu", init_scale=2.0**127, backoff_factor=2.0**-60, enabled="scaler" in faults
    )
    history = torch.zeros(3)
    for step, (tokens, labels, weights) in enumerate(loader):  # loader
        logits = model(tokens, step)
        losses = F.cross_entropy(logits, labels, reduction="none")  # label
        loss = (losses * weights).mean() * (1 + random.random() / 10) * (1e4 if "scaler" in faults else 1)
        if planted("log", step) or (step == 13 and "late_log" in faults):
            loss = loss + (losses - losses.mean()).log().mean()  # log
        if planted("no_labels", step):
            loss = loss + (losses * (labels < 0)).sum() / (labels < 0).sum()  # no_labels
        if planted("norm", step) or (step >= WHEN and "norms" in faults):
            loss = loss + (logits - logits.detach()).square().sum().sqrt()  # norm
        if step >= WHEN:
            loss = loss * (1 + history[0]) * (1 + averages[-1])
        scaler.scale(loss).backward()  # stale_gradient
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        if not planted("stale_gradient", step + 1):
            optimizer.zero_grad()
        print(loss.item().hex())
        after_update(step, model, optimizer, history)


main()
