"""The modules of a job's models. Naming them takes long, so the names are kept while the shape stays."""

import weakref
from typing import Any

import torch

Named = list[tuple[str, torch.nn.Module]]


def first_parameter(module: torch.nn.Module) -> torch.Tensor | None:
    """The first of parameters(), which names all that it passes. Most models have it in their first layer."""
    inner: Any = module
    for _ in range(8):
        own: dict[str, torch.Tensor | None] = inner._parameters
        for each in own.values():
            if each is not None:
                return each
        inner = next(iter(inner._modules.values()), None)
        if inner is None:
            break
    return next(module.parameters(), None)


class Tree:
    """The names, in the order of _core.survey. It keeps nothing of the job alive."""

    def __init__(self, named: Named) -> None:
        self.modules = [name for name, _ in named]
        self.parameters = [f"{name}.{key}" for name, module in named for key, _ in module._parameters.items()]
        self.buffers = [f"{name}.{key}" for name, module in named for key, _ in module._buffers.items()]
        self.references = [weakref.ref(module) for _, module in named]
        self.shape: bytes | None = None  # of the surveys that they fit
        # A class that lists its modules in a way of its own may find them anywhere.
        self.is_usual = all(type(each).named_modules is torch.nn.Module.named_modules for _, each in named)
