"""The runner's memory. Every number comes from a pack, so each is checked before it places a tensor."""

from collections.abc import Iterator
from typing import Any

import torch

from . import _memory, _native
from ._tape_codec import named
from ._tape_memory import HOST_ALIGNMENT, window


def _counts(*numbers: Any) -> None:
    if not all(type(each) is int and 0 <= each < 1 << 62 for each in numbers):
        raise ValueError("a size, stride or offset is not a count")


def mentioned(node: Any) -> Iterator[int]:
    """The storages that a step of the tape names."""
    if isinstance(node, dict) and "storage" in node:
        yield node["storage"]
    elif isinstance(node, dict | list):
        for each in node.values() if isinstance(node, dict) else node:
            yield from mentioned(each)


def read_into(place: torch.Tensor, point: int) -> torch.Tensor:
    """Fills it with the bytes of a step of the tape."""
    memory = _memory.of_tensor(place)
    if memory is None or not _native.restore(point, 0, *memory.pack()):
        raise ValueError("the bytes of a tensor or a generator are missing")
    _memory.write_back(place, memory)
    return place


class Storages:
    def __init__(self, to_cpu: bool) -> None:
        self._to_cpu = to_cpu
        self._declared: dict[int, dict[str, Any]] = {}
        self._live: dict[int, Any] = {}

    def device(self, name: str) -> torch.device:
        """The rank's GPU becomes this machine's first."""
        kind = name.partition(":")[0]
        if kind not in ("cpu", "cuda", "meta"):
            raise ValueError(f"it names the device {name!r}")
        return torch.device("cpu" if self._to_cpu and kind == "cuda" else kind)

    def declare(self, step: dict[str, Any]) -> None:
        _counts(step["size"], step["misaligned"])
        self._declared[step["storage"]] = step

    def release(self, storage: int) -> None:
        self._live.pop(storage, None)
        self._declared.pop(storage, None)

    def _reach(self, storage: int, stop: int) -> Any:
        declared = self._declared[storage]
        size, shift = declared["size"], declared["misaligned"] % HOST_ALIGNMENT
        if stop > size:
            raise ValueError(f"a tensor lies outside storage {storage}")
        if storage not in self._live:
            space = torch.UntypedStorage(size + shift, device=self.device(declared["device"]))
            self._live[storage] = space[shift:] if shift else space
        if self._live[storage].nbytes() < stop:
            self._live[storage].resize_(size)
        return self._live[storage]

    def load(self, point: int, step: dict[str, Any], size: int) -> None:
        _counts(step["at"])
        start, stop = step["at"], step["at"] + size
        read_into(window(self._reach(step["storage"], stop), start, stop), point)

    def tensor(self, node: dict[str, Any]) -> torch.Tensor:
        shape = node["shape"]
        if "sparse" in node:
            indices, values = map(self.tensor, node["sparse"])
            coalesced = bool(node["coalesced"])
            return torch.sparse_coo_tensor(
                indices, values, shape, is_coalesced=coalesced, check_invariants=True
            )
        dtype, strides, offset = named("dtype", node["dtype"]), node["strides"], node.get("offset", 0)
        _counts(*shape, *strides, offset)
        if node["storage"] == 0:
            return torch.empty_strided(shape, strides, dtype=dtype, device=self.device(node["device"]))
        extent = _memory.extent(shape, strides)
        storage = self._reach(node["storage"], extent and (offset + extent) * dtype.itemsize)
        tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)
        torch._C._set_conj(tensor, bool(node.get("conj")))
        torch._C._set_neg(tensor, bool(node.get("neg")))
        return tensor

    def adopt(self, node: dict[str, Any], output: torch.Tensor) -> None:
        """Makes an operator's output the tensor that later steps name. Another device or version of
        PyTorch may lay it out differently."""
        if "sparse" in node:
            for part, each in zip(node["sparse"], (output._indices(), output._values()), strict=True):
                self.adopt(part, each)
            return
        if list(output.shape) != node["shape"]:
            return
        form = (list(output.stride()), output.storage_offset(), output.dtype)
        if form == (node["strides"], node["offset"], named("dtype", node["dtype"])):
            storage = output.untyped_storage()
            if self._live.setdefault(node["storage"], storage) is storage:
                return
        self.tensor(node).copy_(output)
