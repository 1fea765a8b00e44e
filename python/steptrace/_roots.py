"""The objects that hold a job's state, under names that a replay gives them too."""

import itertools
import weakref
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import torch

from ._memo import Memo
from ._tree import Contents, Tree

T = TypeVar("T")


class Registry(Generic[T]):
    """Names objects by their class, and keeps none alive."""

    def __init__(self) -> None:
        self._objects: dict[str, weakref.ref[T]] = {}

    def add(self, item: T) -> str:
        live = dict(self.items())
        for name, known in live.items():
            if known is item:
                return name
        base = type(item).__name__
        names = (f"{base}#{number}" if number > 1 else base for number in itertools.count(1))
        name = next(name for name in names if name not in live)
        self._objects = {key: weakref.ref(each) for key, each in (live | {name: item}).items()}
        return name

    def items(self) -> list[tuple[str, T]]:
        if not self._objects:
            return []
        return [(name, item) for name, known in self._objects.items() if (item := known()) is not None]


class Roots:
    def __init__(self) -> None:
        self.models: Registry[torch.nn.Module] = Registry()
        self.optimizers: Registry[torch.optim.Optimizer] = Registry()
        self.schedulers: Registry[object] = Registry()
        self.scalers: Registry[object] = Registry()
        self.engines: Registry[Any] = Registry()  # DeepSpeed's, which are among the models too
        self.tracked: dict[str, Any] = {}
        self._names: dict[int, tuple[weakref.ref[torch.nn.Module], str]] = {}
        self._tree = Tree([], [])
        self.memo = Memo()

    def module_name(self, module: torch.nn.Module) -> str | None:
        known = self._names.get(id(module))
        return known[1] if known is not None and known[0]() is module else None

    def add(self, root: object) -> None:
        if not isinstance(root, torch.nn.Module):
            self.schedulers.add(root)
        elif self.module_name(root) is None and next(root.parameters(), None) is not None:
            self.models.add(root)
            self._names = {id(module): (weakref.ref(module), name) for name, module in self.modules()}

    def modules(self) -> Iterator[tuple[str, torch.nn.Module]]:
        """Each module once, named from the first model that was seen to hold it."""
        seen: set[torch.nn.Module] = set()
        for name, model in self.models.items():
            yield from model.named_modules(seen, name)

    def walk(self) -> tuple[Tree, Contents]:
        models = self.models.items()
        contents = self._tree.read(models)
        if contents is None:
            named = list(self.modules())
            self._tree, contents = Tree(models, named), Contents([module for _, module in named])
        return self._tree, contents
