"""A generator and a critic, with short epochs over a list. The generator sits out every third batch."""

import copy

import torch
from torch import nn


class Average:
    def __init__(self, model):
        self.model = copy.deepcopy(model).requires_grad_(False)

    def follow(self, model):
        for slow, fast in zip(self.model.parameters(), model.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.1)


def train_epoch(batches, maker, critic, optimizers, average):
    for number, real in enumerate(batches):
        fake = maker(torch.randn(len(real), 4))
        loss = critic(fake.detach()).mean() - critic(real).mean()
        optimizers[0].zero_grad()
        loss.backward()
        optimizers[0].step()
        if number % 3 != 2:
            anchor = (fake - average.model(torch.zeros(1, 4))).square().mean()
            optimizers[1].zero_grad()
            (anchor - critic(fake).mean()).backward()
            optimizers[1].step()
        average.follow(maker)
        print(loss.item().hex())


def main():
    torch.manual_seed(0)
    batches = list(torch.randn(24, 6).split(8))
    maker = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 6))
    critic = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 1))
    optimizers = [torch.optim.RMSprop(critic.parameters()), torch.optim.SGD(maker.parameters(), 0.05, 0.9)]
    average = Average(maker)
    for _ in range(6):
        train_epoch(batches, maker, critic, optimizers, average)


main()
