"""Predicts delivery times in mixed precision. One order in the data was never marked as delivered."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

ORDERS, FEATURES, BATCH = 400, 12, 16


def load_orders() -> TensorDataset:
    features = torch.randn(ORDERS, FEATURES)
    hours = 6 + 2 * features[:, 0] + features[:, 1].abs()
    hours[14 * BATCH + 5] = 720.0
    return TensorDataset(features, hours)


def penalty(predicted: torch.Tensor, hours: torch.Tensor) -> torch.Tensor:
    miss = predicted - hours.to(predicted.dtype)
    return (miss * miss).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fixed", action="store_true", help="compute the loss in float32")
    fixed = parser.parse_args().fixed

    torch.manual_seed(7)
    loader = DataLoader(load_orders(), batch_size=BATCH)
    model = nn.Sequential(nn.Linear(FEATURES, 48), nn.SiLU(), nn.Dropout(0.1), nn.Linear(48, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-2)
    for step, (features, hours) in enumerate(loader):
        with torch.autocast("cpu", dtype=torch.float16):
            predicted = model(features).squeeze(1)
        loss = penalty(predicted.float() if fixed else predicted, hours)
        print(f"step {step:2}  loss {loss.item():.4f}")
        if not loss.isfinite():
            raise FloatingPointError("the loss is not finite")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    main()
