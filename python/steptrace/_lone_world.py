"""Process groups and a store for a rank that has no peers. They keep the job's ranks, sizes and backends'
names, and never communicate: _alone.py answers each collective before it reaches them."""

import inspect
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch.distributed import distributed_c10d

from . import _alone, _rendezvous


class _Store(c10d.Store):
    """Whatever is not in it would never come."""

    def __init__(self) -> None:
        super().__init__()
        self._inner = c10d.HashStore()

    def wait(self, keys: list[str], *_: Any) -> None:
        for key in keys:
            if not self._inner.check([key]):
                _alone.stop(_alone.NEEDS_PEERS, f"it waits for another rank to put {key!r} into the store")

    def get(self, key: str) -> bytes:
        self.wait([key])
        return self._inner.get(key)


for _method in ("set", "add", "check", "compare_set", "delete_key", "num_keys"):
    setattr(_Store, _method, lambda store, *args, _name=_method: getattr(store._inner, _name)(*args))

_stores: list[_Store] = []  # C++ does not keep the Python half alive


def _make_store(*_: Any, **__: Any) -> _Store:
    _stores.append(_Store())
    return _stores[-1]


def _meet_nobody(url: str, **_: Any) -> Iterator[tuple[_Store, int, int]]:
    query = dict(parse_qsl(urlparse(url).query))
    rank, size = (int(query.get(name) or os.environ[name.upper()]) for name in ("rank", "world_size"))
    yield _make_store(), rank, size


class _ServedStore(c10d.TCPStore):
    """For a job that makes its own, and would wait for the server or for its clients."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return _make_store()


def _make_backend(options: Any, _: Any) -> Any:
    fake: Any = c10d.FakeProcessGroup
    return fake._create_internal(options.group_rank, options.group_size)


def _backend_for(devices: list[str]) -> str:
    """A group's devices decide where the tensors of its object collectives are made."""
    name = "_".join(("alone", *devices))
    if name not in dist.Backend.backend_list:
        dist.Backend.register_backend(name, _make_backend, extended_api=True, devices=devices)
    return name


def _make_groups_alone() -> None:
    original: Any = distributed_c10d._new_process_group_helper
    signature = inspect.signature(original)

    def make_group(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        backend, config = given["backend"], distributed_c10d.BackendConfig(given["backend"])
        alone = _backend_for(list(config.get_device_backend_map()))
        group, store = original(**given | {"backend": alone, "backend_options": None, "device_id": None})
        if isinstance(group, dist.ProcessGroup):
            distributed_c10d._world.pg_map[group] = backend, store
            distributed_c10d._world.pg_backend_config[group] = str(config)
        return group, store

    distributed_c10d._new_process_group_helper = make_group


def install() -> None:
    os.environ.pop("TORCH_DIST_INIT_BARRIER", None)
    if c10d.get_debug_level() == c10d.DebugLevel.DETAIL:  # which checks each call with the peers
        c10d.set_debug_level(c10d.DebugLevel.INFO)
    _rendezvous.handlers().update(dict.fromkeys(("env", "file", "tcp"), _meet_nobody))
    vars(dist)["TCPStore"] = _ServedStore
    _make_groups_alone()
