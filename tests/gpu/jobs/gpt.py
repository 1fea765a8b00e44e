"""GPT-2 with random weights and tokens, under bfloat16 autocast. At full size it has 124M parameters."""

import argparse
import contextlib
import ctypes
import os
from typing import NamedTuple

import torch
import torch.nn.functional as F
from common import DEVICE, ON_GPU, fingerprint, make_profiler, profiled_kernels, say, synchronize
from torch import nn


class Size(NamedTuple):
    vocabulary: int
    length: int
    width: int
    heads: int
    layers: int
    batch: int
    micro_batches: int


FULL = Size(50304, 1024, 768, 12, 12, 16, 4)  # 65,536 tokens a step
SMALL = Size(2048, 128, 256, 4, 2, 4, 2)
TINY = Size(64, 8, 16, 2, 1, 2, 2)


class Block(nn.Module):
    def __init__(self, size):
        super().__init__()
        width, self.heads = size.width, size.heads
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        parts = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.attend(x).chunk(3, 2))
        attended = F.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(size.vocabulary, size.width))
        self.positions = nn.Parameter(0.01 * torch.randn(size.length, size.width))
        self.body = nn.Sequential(*(Block(size) for _ in range(size.layers)), nn.LayerNorm(size.width))

    def forward(self, tokens):
        hidden = self.body(F.embedding(tokens[:, :-1], self.tokens) + self.positions)
        return F.cross_entropy(F.linear(hidden, self.tokens).flatten(0, 1), tokens[:, 1:].flatten())


def leave_litter(seed):
    """Fills both of the allocator's pools with leftovers. Holding the result moves all later addresses."""
    torch.utils.deterministic.fill_uninitialized_memory = False
    sizes = [seed << 12, seed << 22, *[1 << 19] * (128 if ON_GPU else 1), 1 << (28 if ON_GPU else 20)]
    blocks = [torch.full((size,), 0x30 + 0x11 * seed, dtype=torch.uint8, device=DEVICE) for size in sizes]
    return [block.untyped_storage() for block in blocks[:2]]


def wait_for_turn():
    if channel := os.environ.get("BENCH_CHANNEL"):
        synchronize()
        os.write(int(channel), b"\n")
        os.read(int(channel), 1)


def train_step(model, optimizer, size):
    total = 0
    for _ in range(size.micro_batches):
        tokens = torch.randint(size.vocabulary, (size.batch, size.length + 1), device=DEVICE)
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = model(tokens) / size.micro_batches
        loss.backward()
        total = total + loss.detach()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return total


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--full-size", action="store_true")
    parser.add_argument("--deterministic", action="store_true")
    parser.add_argument("--profile", action="store_true", help="the last step")
    parser.add_argument("--litter", type=int, metavar="SEED")
    return parser.parse_args()


def main():
    args = parse_arguments()
    if args.deterministic:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True)
    _held = args.litter and leave_litter(args.litter)
    size = TINY if not ON_GPU else FULL if args.full_size else SMALL
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = GPT(size)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    profiler = make_profiler() if args.profile else None
    for step in range(args.steps):
        wait_for_turn()
        with profiler if profiler and step == args.steps - 1 else contextlib.nullcontext():
            say("loss", train_step(model, optimizer, size).item().hex())
    wait_for_turn()
    say("address", model.positions.data_ptr())
    say("probed", hasattr(ctypes.CDLL(None), "steptrace_probe_blocks"))
    if args.deterministic:
        say("weights", fingerprint(model.parameters()))
    if profiler:
        say("profiled", sum(not name.startswith("steptrace_") for name in profiled_kernels(profiler)))


if __name__ == "__main__":
    main()
