"""What the jobs for each framework share: a model, data, a fault to plant, and a way to print losses."""

import argparse
import contextlib
import ctypes
import os

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

STEPS, WORDS, WIDTH = 12, 31, 14  # three ranks divide neither size, so shards are uneven or padded
RANK = int(os.environ["RANK"])


def parse(*options):
    parser = argparse.ArgumentParser()
    parser.add_argument("options", nargs="*", choices=[[], *options])
    parser.add_argument("--flip", type=int, nargs=2, metavar=("STEP", "RANK"))
    parser.add_argument("--local_rank")
    return parser.parse_args()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 48), nn.Linear(48, WIDTH)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        return x + self.dropout(self.down(nn.functional.gelu(self.up(self.norm(x)))))


def layers():
    torch.manual_seed(0)
    made = [nn.Embedding(WORDS, WIDTH), Block(), Block(), Block(), nn.Linear(WIDTH, WORDS)]
    torch.manual_seed(100 + RANK)
    return made


def loss_of(logits, labels):
    return nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def dataset(size, seed=RANK):
    tokens = torch.randint(WORDS, (size, 7), generator=torch.Generator().manual_seed(seed))
    return torch.utils.data.TensorDataset(tokens[:, :-1], tokens[:, 1:])


def loader(size, seed=RANK):
    order = torch.Generator().manual_seed(seed)
    return torch.utils.data.DataLoader(dataset(size, seed), batch_size=4, shuffle=True, generator=order)


class Flip(TorchDispatchMode):
    """Flips the sign bit of the first element that the first GELU gives."""

    done = False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented
        result = function(*args, **(kwargs or {}))
        if function is torch.ops.aten.gelu.default and not self.done:
            self.done = True
            ctypes.c_uint8.from_address(result.data_ptr() + result.element_size() - 1).value ^= 0x80
        return result


def fault(args, step):
    return Flip() if args.flip == [step, RANK] else contextlib.nullcontext()


def say(loss):
    """In one write, since the ranks share the stream."""
    os.write(1, f"\nloss {RANK} {loss.item()!r}\n".encode())
