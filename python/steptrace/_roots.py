"""The objects that hold a job's state, under names that a replay gives them too."""

import itertools
import weakref
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import torch

T = TypeVar("T")


class Registry(Generic[T]):
    """Names objects by their class, and keeps none alive."""

    def __init__(self) -> None:
        self._objects: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def add(self, item: T) -> str:
        for name, known in self._objects.items():
            if known is item:
                return name
        base = type(item).__name__
        names = (f"{base}#{number}" if number > 1 else base for number in itertools.count(1))
        name = next(name for name in names if name not in self._objects)
        self._objects[name] = item
        return name

    def items(self) -> list[tuple[str, T]]:
        return list(self._objects.items())


class Roots:
    def __init__(self) -> None:
        self.models: Registry[torch.nn.Module] = Registry()
        self.optimizers: Registry[torch.optim.Optimizer] = Registry()
        self.schedulers: Registry[object] = Registry()
        self.scalers: Registry[object] = Registry()
        self.engines: Registry[Any] = Registry()  # DeepSpeed's, which are among the models too
        self.tracked: dict[str, Any] = {}
        self._names: dict[int, tuple[weakref.ref[torch.nn.Module], str]] = {}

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
