"""The benchmark's job: it trains one step at each turn that the harness gives it."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator

import torch
from torch import nn


def distilgpt2() -> tuple[nn.Module, Callable[[], torch.Tensor]]:
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()

    def loss() -> torch.Tensor:
        tokens = torch.randint(model.config.vocab_size, (8, 128))
        result: torch.Tensor = model(tokens, labels=tokens).loss
        return result

    return model, loss


def small() -> tuple[nn.Module, Callable[[], torch.Tensor]]:
    model = nn.Sequential(
        nn.Linear(64, 256), nn.GELU(), nn.Dropout(0.1), nn.Linear(256, 256), nn.Linear(256, 1)
    )

    def loss() -> torch.Tensor:
        result: torch.Tensor = model(torch.randn(128, 64)).square().mean()
        return result

    return model, loss


@contextlib.contextmanager
def debug_mode() -> Iterator[None]:
    from torch.utils._debug_mode import DebugMode

    with DebugMode(), DebugMode.log_tensor_hashes(hash_inputs=True):
        yield


def wait_for_turn() -> None:
    if channel := os.environ.get("BENCH_CHANNEL"):
        os.write(int(channel), b"\n")
        os.read(int(channel), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["distilgpt2", "small"])
    parser.add_argument("steps", type=int)
    parser.add_argument("--debug-mode", action="store_true")
    args = parser.parse_args()

    torch.manual_seed(0)
    model, loss = distilgpt2() if args.model == "distilgpt2" else small()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    for _ in range(args.steps):
        wait_for_turn()
        with debug_mode() if args.debug_mode else contextlib.nullcontext():
            loss().backward()
            optimizer.step()
            optimizer.zero_grad()
    wait_for_turn()


if __name__ == "__main__":
    main()
