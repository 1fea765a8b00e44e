"""An operator's arguments as JSON, and back. docs/packs.md describes the nodes."""

from collections.abc import Callable
from typing import Any

import torch

_NAMED = {"dtype": torch.dtype, "layout": torch.layout, "memory_format": torch.memory_format}


class NotTapeableError(Exception):
    pass


def named(kind: str, name: str) -> Any:
    value = vars(torch).get(name)
    if not isinstance(value, _NAMED[kind]):
        raise ValueError(f"this PyTorch has no {kind} {name!r}")
    return value


def encode(value: Any, tensor: Callable[[Any], Any], generator: Callable[[Any], Any] | None = None) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [encode(each, tensor, generator) for each in value]
    if isinstance(value, torch.Tensor):
        return {"tensor": tensor(value)}
    if isinstance(value, torch.Generator):
        return generator and {"generator": generator(value)}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, torch.device):
        return {"device": str(value)}
    for kind, of_type in _NAMED.items():
        if isinstance(value, of_type):
            return {kind: str(value).removeprefix("torch.")}
    raise NotTapeableError(type(value).__name__)


def decode(
    node: Any,
    tensor: Callable[[Any], Any],
    generator: Callable[[Any], Any] = lambda _: None,
    device: Callable[[str], torch.device] = torch.device,
) -> Any:
    if isinstance(node, list):
        return [decode(each, tensor, generator, device) for each in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind in _NAMED:
        return named(kind, content)
    makers: dict[str, Callable[[Any], Any]] = {
        "tensor": tensor,
        "generator": generator,
        "device": device,
        "complex": lambda parts: complex(*parts),
    }
    return makers[kind](content)
