"""Changes something else about itself in each step, after all has been still for a while. It prints what the
record of each step should hold."""

import argparse
import gc
import json
import random
import weakref

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
random.seed(0)
np.random.seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4)))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
config = argparse.Namespace(rate=1, nested={"items": [1, "a", {"deep": 2}]})
generators = [np.random.Generator(kind(0)) for kind in (np.random.PCG64, np.random.Philox, np.random.SFC64)]


def drop_layer():
    layer = weakref.ref(model[2][0])
    model[2] = nn.Identity()
    gc.collect()
    assert layer() is None


def make_changes():
    first, group = model[0], optimizer.param_groups[0]
    return {
        "data": lambda: first.weight.data.mul_(2),
        "numpy": lambda: first.bias.detach().numpy().fill(3),
        "storage": lambda: setattr(first.weight, "data", torch.ones(4, 4).t()),
        "swap": lambda: setattr(model[1], "bias", nn.Parameter(torch.ones(4))),
        "buffer": lambda: first.register_buffer("count", torch.ones(2)),
        "other buffer": lambda: setattr(first, "count", torch.ones(3)),
        "no buffer": lambda: setattr(first, "count", None),
        "layer": lambda: model[2].append(nn.Linear(4, 4)),
        "tie": lambda: setattr(model[2][1], "weight", first.weight),
        "drop": drop_layer,
        "moment": lambda: optimizer.state[first.bias].update(exp_avg=torch.ones(4)),
        "more moments": lambda: optimizer.state[first.bias].update(extra=torch.ones(5)),
        "eval": model[1].eval,
        "freeze": lambda: model[1].weight.requires_grad_(False),
        "rate": lambda: group.update(lr=0.02),
        "type": lambda: group.update(weight_decay=0.0),
        "attribute": lambda: setattr(config, "rate", 1.0),
        "nested": lambda: config.nested["items"][2].update(deep=3),
        "function": lambda: setattr(report, "calls", 1),
        "python": random.random,
        "gauss": lambda: random.gauss(0, 1),
        "cached gauss": lambda: random.gauss(0, 1),
        "normal": np.random.normal,
        "cached normal": np.random.normal,
        "generators": lambda: [each.integers(9, dtype=np.uint32) for each in generators],
        "cached halves": lambda: [each.integers(9, dtype=np.uint32) for each in generators],
    }


def report(change):
    named = {f"Sequential.{name}": each for name, each in (*model.named_parameters(), *model.named_buffers())}
    moments = [each for state in optimizer.state.values() for each in state.values()]
    norms = {name: each.norm().item() for name, each in named.items()}
    print(json.dumps({"change": change, "norms": norms, "moments": sorted(m.norm().item() for m in moments)}))


def train():
    for change in ("", "", "", *make_changes()):
        if change:
            make_changes()[change]()
        model(torch.ones(2, 4)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        report(change)


train()
