"""The benchmark's job: it trains a few steps at each turn that the harness gives it."""

import argparse
import contextlib
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

DEVICE = os.environ.get("SUITE_DEVICE", "cpu")
Training = tuple[nn.Module, torch.optim.Optimizer, Callable[[], object]]


def with_adamw(model: nn.Module, loss: Callable[[], torch.Tensor], fused: bool | None = None) -> Training:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=fused)

    def step() -> None:
        value = loss()
        value.backward()
        optimizer.step()
        optimizer.zero_grad()

    return model, optimizer, step


def squared_output(model: nn.Module, *shape: int) -> Callable[[], torch.Tensor]:
    def loss() -> torch.Tensor:
        batch = torch.randn(shape, device=DEVICE)
        output: torch.Tensor = model(batch)
        squares = output.square()
        return squares.mean()

    return loss


def distilgpt2(tiny: bool) -> Training:
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()

    def loss() -> torch.Tensor:
        tokens = torch.randint(model.config.vocab_size, (1, 8) if tiny else (8, 128))
        result: torch.Tensor = model(tokens, labels=tokens).loss
        return result

    return with_adamw(model, loss)


def small(tiny: bool) -> Training:
    model = nn.Sequential(
        nn.Linear(64, 128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 128), nn.Linear(128, 1)
    )
    return with_adamw(model, squared_output(model, int(os.environ.get("BENCH_BATCH", 128)), 64))


def fsdp2(tiny: bool) -> Training:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    width, length = (16, 4) if tiny else (256, 128)
    layers = [nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True) for _ in range(4)]
    model = nn.Sequential(*layers)
    for each in (*layers, model):
        fully_shard(each, mesh=mesh)
    torch.manual_seed(1 + torch.distributed.get_rank())
    return with_adamw(model, squared_output(model, 4, length, width))


def gpt2(tiny: bool) -> Training:
    """The GPU suite's, which needs no files. With half its batch, five variants fit 80 GB."""
    os.environ["SUITE_DEVICE"] = DEVICE
    sys.path.append(str(Path(__file__).parent.parent / "tests/gpu/jobs"))
    gpt = importlib.import_module("gpt")
    size = gpt.TINY if tiny else gpt.FULL._replace(batch=gpt.FULL.batch // 2)
    with torch.device(DEVICE):
        model = gpt.GPT(size)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    return model, optimizer, lambda: gpt.train_step(model, optimizer, size).item()


def wide(tiny: bool) -> Training:
    """Much state, all of which changes, in a step that computes next to nothing."""
    width = 256 if tiny else 2048
    model = nn.Sequential(*(nn.Linear(width, width, device=DEVICE) for _ in range(4)))
    return with_adamw(model, squared_output(model, 1, width), fused=True)


MODELS = {each.__name__: each for each in (distilgpt2, small, fsdp2, gpt2, wide)}


def wait_for_turn() -> None:
    if channel := os.environ.get("BENCH_CHANNEL"):
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        os.write(int(channel), b"\n")
        os.read(int(channel), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("steps", type=int)
    parser.add_argument("--steps-per-turn", type=int, default=1)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--peer", help="a name in peers.py")
    args = parser.parse_args()

    torch.manual_seed(0)
    model, optimizer, train = MODELS[args.model](args.tiny)
    peer = args.peer and importlib.import_module("peers").PEERS[args.peer](model, optimizer)
    for step in range(args.steps):
        if step % args.steps_per_turn == 0:
            wait_for_turn()
        with peer.around_step() if peer else contextlib.nullcontext():
            train()
        if peer and (step + 1) % args.steps_per_turn == 0:
            peer.drain()
    wait_for_turn()
    if torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1:
        torch.distributed.barrier()


if __name__ == "__main__":
    main()
