"""The modules of a job's models, with their parameters and buffers.

Naming them takes long, so the names are kept while each module holds the same keys and the same children.
All else is read afresh, in loops that run inside the interpreter's C code.
"""

import operator
import weakref
from collections.abc import Iterable
from itertools import chain
from typing import Any

import torch

Named = list[tuple[str, torch.nn.Module]]

_tables_of = operator.attrgetter("_modules", "_parameters", "_buffers")
_keys_of, _values_of = operator.methodcaller("keys"), operator.methodcaller("values")


def _values(tables: Iterable[Any]) -> list[Any]:
    return list(chain.from_iterable(map(_values_of, filter(None, tables))))


class Contents:
    """What some modules hold now. Parameters and buffers may be None."""

    def __init__(self, modules: list[torch.nn.Module]) -> None:
        tables = list(chain.from_iterable(map(_tables_of, modules)))
        keys = list(chain.from_iterable(map(_keys_of, filter(None, tables))))
        self.shape = list(map(len, tables)), keys, list(map(id, _values(tables[0::3])))
        self.modules = modules
        self.parameters: list[torch.Tensor | None] = _values(tables[1::3])
        self.buffers: list[torch.Tensor | None] = _values(tables[2::3])


class Tree:
    """The names, in the order of Contents. It keeps nothing of the job alive."""

    def __init__(self, models: Named, named: Named) -> None:
        modules = [module for _, module in named]
        self.modules = [name for name, _ in named]
        self.parameters = [f"{name}.{key}" for name, module in named for key in _keys_of(module._parameters)]
        self.buffers = [f"{name}.{key}" for name, module in named for key in _keys_of(module._buffers)]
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
