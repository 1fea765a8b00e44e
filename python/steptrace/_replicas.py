"""Which weights should be equal on all ranks that have them. When in doubt, a weight is not among them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from . import _shards


def _of_ddp(wrapper: Any, world: int) -> Iterator[torch.Tensor]:
    hooks = (getattr(hook, "__module__", "") for hook, _ in vars(wrapper).get("_comm_hooks", ()))
    if wrapper.process_group.size() != world or any("localSGD" in str(each) for each in hooks):
        return
    for name, parameter in wrapper.module.named_parameters():
        if name not in wrapper.parameters_to_ignore:
            yield parameter


def _of_engine(engine: Any, world: int) -> Iterator[torch.Tensor]:
    """A pipeline numbers its layers across the stages, so only replicas and tied modules share names."""
    own = vars(engine)
    copies = own.get("seq_dp_world_size", own.get("dp_world_size", 0))
    if own.get("mp_world_size") != 1 or copies * own.get("num_stages", 1) != world:
        return
    for name, parameter in engine.module.named_parameters():
        is_expert = vars(parameter).get("allreduce") is False
        if not (is_expert or "ds_optim_param" in vars(parameter) or name.startswith("tied_modules.")):
            yield parameter


def _is_replicated(tensor: Any, world: int) -> bool:
    return tensor.device_mesh.size() == world and all(each.is_replicate() for each in tensor.placements)


def are_possible(modules: _shards.Modules, tensors: Iterable[object]) -> bool:
    """Whether `find` could find any outside an engine."""
    has_wrapper = any(isinstance(module, DistributedDataParallel) for _, module in modules)
    return has_wrapper or any(map(_shards.is_distributed, tensors))


def find(modules: _shards.Modules, engines: Sequence[Any], parameters: Iterable[torch.Tensor]) -> set[int]:
    """Their ids."""
    if not torch.distributed.is_available() or not torch.distributed.is_initialized():
        return set()
    world = torch.distributed.get_world_size()
    wrappers = (module for _, module in modules if isinstance(module, DistributedDataParallel))
    averaged = {id(each) for wrapper in wrappers for each in _of_ddp(wrapper, world)}
    averaged |= {id(each) for engine in engines for each in _of_engine(engine, world)}
    return {
        id(each)
        for each in parameters
        if _shards.partition_of(each) is None
        and (_is_replicated(each, world) if _shards.is_distributed(each) else id(each) in averaged)
    }
