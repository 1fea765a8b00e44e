"""The modules of a job's models, with their parameters and buffers.

Naming them takes long, so the names are kept while each module holds the same keys and the same children.
All else is read afresh, in loops that run inside the interpreter's C code.
"""

import operator
import weakref
from itertools import chain
from typing import Any

import torch

Named = list[tuple[str, torch.nn.Module]]

_children_of, _parameters_of, _buffers_of = map(operator.attrgetter, ("_modules", "_parameters", "_buffers"))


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


class Contents:
    """What some modules hold now. Parameters and buffers may be None."""

    def __init__(self, modules: list[torch.nn.Module]) -> None:
        tables = [*map(_children_of, modules), *map(_parameters_of, modules), *map(_buffers_of, modules)]
        lengths, filled = list(map(len, tables)), list(filter(None, tables))
        if set(map(type, filled)) != {dict}:  # as in a scripted module
            filled = [dict(each.items()) for each in filled]
        values = list(chain.from_iterable(map(dict.values, filled)))
        start, end = sum(lengths[: len(modules)]), sum(lengths[: 2 * len(modules)])
        self.shape = lengths, list(chain.from_iterable(filled)), list(map(id, values[:start]))
        self.modules = modules
        self.parameters: list[torch.Tensor | None] = values[start:end]
        self.buffers: list[torch.Tensor | None] = values[end:]


class Tree:
    """The names, in the order of Contents. It keeps nothing of the job alive."""

    def __init__(self, models: Named, named: Named) -> None:
        modules = [module for _, module in named]
        self.modules = [name for name, _ in named]
        self.parameters = [f"{name}.{key}" for name, module in named for key, _ in module._parameters.items()]
        self.buffers = [f"{name}.{key}" for name, module in named for key, _ in module._buffers.items()]
        self._references = list(map(weakref.ref, modules))
        self._models = [(name, id(model)) for name, model in models]
        self._shape = Contents(modules).shape
        # A class that lists its modules in a way of its own may find them anywhere.
        self._is_usual = all(type(each).named_modules is torch.nn.Module.named_modules for each in modules)

    def read(self, models: Named) -> Contents | None:
        """None if the names no longer fit."""
        modules: list[Any] = list(map(operator.call, self._references))
        if not self._is_usual or id(None) in map(id, modules):
            return None
        if self._models != [(name, id(model)) for name, model in models]:
            return None
        contents = Contents(modules)
        return contents if contents.shape == self._shape else None
