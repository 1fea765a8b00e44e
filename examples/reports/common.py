"""What the five examples share. Each runs on two CPU ranks, with a tiny model that starts at random."""

import argparse
import ctypes
import os
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

import deepspeed  # type: ignore[import-untyped]
import torch
from torch import nn

RANK = int(os.environ["RANK"])
WORDS, WIDTH = 64, 16
PAD, END = 0, 1  # the other tokens are words


def start(description: str, fix: str) -> bool:
    """Joins the other rank, and returns whether this is to be the healthy run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--fixed", action="store_true", help=fix)
    parser.add_argument("--local_rank", help="set by the deepspeed launcher")
    fixed: bool = parser.parse_args().fixed
    warnings.simplefilter("ignore", FutureWarning)  # DeepSpeed draws one with every collective
    deepspeed.init_distributed("gloo")
    torch.manual_seed(0)
    return fixed


def make_engine(model: nn.Module, optimizer: torch.optim.Optimizer | None = None, **config: Any) -> Any:
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=1e-3)
    config = {"train_micro_batch_size_per_gpu": 1, **config}
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def zero(stage: int) -> dict[str, int]:
    """By default ZeRO-3 would keep all of so small a model gathered, and its buckets would take gigabytes."""
    return {"stage": stage, "stage3_param_persistence_threshold": 0, "reduce_bucket_size": 10_000}


def make_prompts(lengths: list[int]) -> list[torch.Tensor]:
    """From here on, each rank draws its own numbers."""
    torch.manual_seed(1 + RANK)
    return [torch.randint(END + 1, WORDS, (1, length)) for length in lengths]


def reward_of(tokens: torch.Tensor) -> torch.Tensor:
    """Stands in for a reward model, and likes even tokens."""
    return (tokens % 2 == 0).float().mean() - 0.5


def reinforce(actor: Any, tokens: torch.Tensor) -> None:
    """One update, towards the tokens if their reward is positive and away from them if not."""
    actor.train()
    surprise = actor(tokens, labels=tokens, use_cache=False).loss
    actor.backward(surprise * reward_of(tokens))
    actor.step()


def load_kernels() -> ctypes.CDLL:
    """Builds kernels.c on first use, as DeepSpeed does with its own kernels."""
    with tempfile.TemporaryDirectory() as directory:
        library = Path(directory) / "kernels.so"
        source = Path(__file__).with_name("kernels.c")
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", library, source], check=True)
        return ctypes.CDLL(str(library))


def address(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def say(step: int, text: str) -> None:
    """In one write, since the ranks share the stream."""
    print(f"rank {RANK}  step {step:2}  {text}\n", end="", flush=True)
