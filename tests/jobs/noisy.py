"""A transformer or a convolutional model, large enough that threads and instruction sets change its bits.

--plant puts a relative error of --size into --op, in one of several ways. Its line ends with a comment.
"""

import argparse
import contextlib
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

parser = argparse.ArgumentParser()
parser.add_argument("model", choices=["transformer", "convolution"])
parser.add_argument("--plant", choices=["mode", "override", "custom", "edit", "scalar", "rate", "label"])
parser.add_argument("--op", default="aten.gelu")
parser.add_argument("--size", type=float, default=0.01)
parser.add_argument("--start", type=int, default=0)
parser.add_argument("--once", action="store_true")
parser.add_argument("--doubling", action="store_true")
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--bf16", action="store_true")
parser.add_argument("--jitter", action="store_true")
options = parser.parse_args()
clock = {"step": 0}


def factor(plant):
    is_due = clock["step"] == options.start or (clock["step"] > options.start and not options.once)
    size = options.size * 2 ** (clock["step"] * options.doubling)
    return 1 + size if options.plant == plant and is_due else 1.0


class Plant(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if str(function.overloadpacket) == options.op and factor("mode") != 1:
            outputs = result if isinstance(result, tuple) else (result,)
            next(each for each in outputs if each is not None).mul_(factor("mode"))
        return result


def wrong_gelu(x, approximate="none"):
    return x * 0.5 * (1 + torch.erf(x * 0.5**0.5)) * factor("override")


@torch.library.custom_op("test::squash", mutates_args=())
def squash(x: torch.Tensor) -> torch.Tensor:
    """With --jitter it stands for a kernel that adds with atomics."""
    noise = 1e-6 * torch.from_numpy(np.random.default_rng().standard_normal(x.shape)) if options.jitter else 0
    return (x * (factor("custom") + noise)).to(x.dtype)


squash.register_autograd(lambda context, gradient: gradient)


def activate(x):
    x = F.gelu(x)  # override
    x = squash(x)  # custom
    x = x * (0.5 * factor("scalar"))  # scalar
    if factor("edit") != 1:
        x = x * factor("edit")  # edit
    return x


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(100, 64)
        self.query, self.key, self.value = (nn.Linear(64, 64) for _ in range(3))
        self.norm, self.up, self.down = nn.LayerNorm(64), nn.Linear(64, 128), nn.Linear(128, 64)
        self.head = nn.Linear(64, 10)

    def forward(self, tokens):
        x = self.embed(tokens)
        heads = (each(x).unflatten(2, (4, 16)).transpose(1, 2) for each in (self.query, self.key, self.value))
        x = self.norm(x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        return self.head(x + F.dropout(self.down(activate(self.up(x))), 0.1)).mean(1)


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16)
        self.second, self.head = nn.Conv2d(16, 16, 3, padding=1), nn.Linear(16, 10)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.norm(self.first(images))), 2)
        return self.head(activate(self.second(x)).mean((2, 3)))


def main():
    torch.manual_seed(0)
    if options.model == "transformer":
        model, inputs = Transformer(), torch.randint(100, (options.steps, 8, 48))
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, foreach=True)
    else:
        model, inputs = Convolution(), torch.randn(options.steps, 16, 3, 16, 16)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    labels = torch.randint(10, inputs.shape[:2])
    if options.plant == "label":
        labels[options.start, 0] = (labels[options.start, 0] + 1) % 10
    loader = torch.utils.data.DataLoader(list(zip(inputs, labels, strict=True)), batch_size=None)
    for step, (batch, wanted) in enumerate(loader):  # label
        clock["step"] = step
        optimizer.param_groups[0]["lr"] *= factor("rate")  # rate
        with Plant() if options.plant == "mode" else contextlib.nullcontext():
            with torch.autocast("cpu", torch.bfloat16, enabled=options.bf16):
                loss = F.cross_entropy(model(batch), wanted)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        optimizer.zero_grad()


if options.plant == "override":
    warnings.simplefilter("ignore")
    library = torch.library.Library("aten", "IMPL")
    library.impl("gelu", wrong_gelu, "CPU")
main()
