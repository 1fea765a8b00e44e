"""The objects that hold a job's state, under names that a replay gives them too."""

import itertools
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Generic, TypeVar

import torch

from . import _core
from ._names import Names
from ._tree import Tree

T = TypeVar("T")


class Registry(Generic[T]):
    """Names objects by their class, and keeps none alive."""

    def __init__(self) -> None:
        self._objects: dict[str, weakref.ref[T]] = {}
        self.items: Callable[[], list[tuple[str, T]]] = partial(_core.alive, self._objects)

    def add(self, item: T) -> str:
        live = dict(self.items())
        for name, known in live.items():
            if known is item:
                return name
        base = type(item).__name__
        names = (f"{base}#{number}" if number > 1 else base for number in itertools.count(1))
        name = next(name for name in names if name not in live)
        references = {key: weakref.ref(each) for key, each in (live | {name: item}).items()}
        self._objects.clear()
        self._objects.update(references)
        return name


class Roots:
    def __init__(self) -> None:
        self.models: Registry[torch.nn.Module] = Registry()
        self.optimizers: Registry[torch.optim.Optimizer] = Registry()
        self.schedulers: Registry[object] = Registry()
        self.scalers: Registry[object] = Registry()
        self.engines: Registry[Any] = Registry()  # DeepSpeed's, which are among the models too
        self.tracked: dict[str, Any] = {}
        self._names: dict[int, tuple[weakref.ref[torch.nn.Module], str]] = {}
        self._tree = Tree([])
        self.named: tuple[bytes, Names] | None = None  # for the surveys of this tree with that identity

    def module_name(self, module: torch.nn.Module) -> str | None:
        known = self._names.get(id(module))
        return known[1] if known is not None and known[0]() is module else None

    def add(self, root: object) -> str | None:
        """Returns a module's name, unless it has no parameters and is in no model."""
        if not isinstance(root, torch.nn.Module):
            return self.schedulers.add(root)
        name = self.module_name(root)
        if name is None and next(root.parameters(), None) is not None:
            self.models.add(root)
            self._names = {id(module): (weakref.ref(module), name) for name, module in self.modules()}
            return self.module_name(root)
        return name

    def modules(self) -> Iterator[tuple[str, torch.nn.Module]]:
        """Each module once, named from the first model that was seen to hold it."""
        seen: set[torch.nn.Module] = set()
        for name, model in self.models.items():
            yield from model.named_modules(seen, name)

    def survey(
        self, optimizers: list[tuple[str, Any]]
    ) -> tuple[Tree, bytes, list[torch.nn.Module], list[Any]]:
        """As _core.survey, with the tree for the shape."""
        models, tree = self.models.items(), self._tree
        found = _core.survey(tree.references, models, optimizers) if tree.is_usual else None
        if found is None or found[0] != tree.shape:
            named = list(self.modules())
            tree = self._tree = Tree(named)
            found = _core.survey(tree.references, models, optimizers)
            assert found is not None
            tree.shape, self.named = found[0], None
        return tree, found[1], found[2], found[3]
