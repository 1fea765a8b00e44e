"""Sharded parameters: the part that this rank owns, and the gathered copies that are made from the parts."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch

Modules = Sequence[tuple[str, torch.nn.Module]]


def is_distributed(tensor: object) -> bool:
    """Whether it is a DTensor."""
    return isinstance(tensor, torch.Tensor) and hasattr(tensor, "_local_tensor")


def distribute_like(model: Any, local: Any) -> Any:
    """`local` as this rank's part of a DTensor that is laid out as `model` is, if that is one."""
    if not is_distributed(model) or type(local) is not torch.Tensor or local.dim() != model.dim():
        return local
    sizes = {"shape": model.shape, "stride": model.stride()}
    known = sizes if local.shape == model._local_tensor.shape else {}
    return type(model).from_local(local, model.device_mesh, model.placements, run_check=False, **known)


def partition_of(parameter: torch.Tensor) -> torch.Tensor | None:
    """ZeRO-3's shard, with its padding."""
    return vars(parameter).get("ds_tensor")


def owned_length(parameter: Any) -> int:
    """Of a ZeRO-3 shard without its padding, which DeepSpeed leaves uninitialised."""
    length = parameter.partition_numel()
    return int(min(length, max(0, parameter.ds_numel - length * parameter.ds_process_group.rank())))


def own_part(parameter: torch.Tensor) -> torch.Tensor:
    """Under ZeRO-3 the parameter itself is empty, or a copy that a collective may still be filling."""
    partition = partition_of(parameter)
    return parameter if partition is None else partition.data[: owned_length(parameter)]


def own_parts(parameters: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    return list(map(own_part, parameters)) if "deepspeed" in sys.modules else parameters


def clear_padding(parameter: torch.Tensor) -> None:
    """Operators read it along with the rest, so its leftovers would make equal replays differ."""
    partition = partition_of(parameter)
    if partition is not None:
        partition.data[owned_length(parameter) :].zero_()


def _group_holder() -> Any:
    return getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())


def has_groups(modules: Modules) -> bool:
    kind = _group_holder()
    return any(isinstance(module, kind) for _, module in modules)


def _unsharded_groups(modules: Modules) -> Iterator[tuple[str, Any, Any]]:
    """FSDP2 leaves a root gathered after a forward pass that no backward pass follows."""
    kind = _group_holder()
    for name, module in modules:
        if isinstance(module, kind):
            state = module._get_fsdp_state()
            groups = vars(state).get("_fsdp_param_groups") or [state._fsdp_param_group]
            yield from ((name, module, each) for each in groups if each is not None and not each.is_sharded)


def displaced(modules: Modules) -> dict[int, torch.Tensor]:
    """FSDP2's shards, by the ids of the gathered copies that stand in for them in their modules."""
    return {
        id(each._module_info.module._parameters[each._module_info.param_name]): each.sharded_param
        for _, _, group in _unsharded_groups(modules)
        for each in group.fsdp_params
    }


def _status(parameter: torch.Tensor) -> str:
    return str(getattr(vars(parameter).get("ds_status"), "name", ""))


def gathered(modules: Modules, parameters: Sequence[tuple[str, torch.Tensor]]) -> list[str]:
    """The FSDP2 modules and ZeRO-3 parameters of which this rank holds a whole copy."""
    names = [name for name, _, _ in _unsharded_groups(modules)]
    return names + [name for name, each in parameters if _status(each) == "AVAILABLE"]


def release(modules: Modules, engines: Sequence[Any]) -> None:
    """Drops the whole copies, which would go on holding the old weights when the shards are overwritten."""
    for _, module, _ in list(_unsharded_groups(modules)):
        module.reshard()
    for engine in engines:
        # An engine without an optimizer keeps ZeRO-3's machinery in the optimizer's place.
        offload = getattr(engine.optimizer, "parameter_offload", engine.optimizer)
        if hasattr(offload, "partition_all_parameters"):
            offload.partition_all_parameters()


def gather(names: set[str], modules: Modules, parameters: Sequence[tuple[str, Any]]) -> None:
    """Makes the copies that `gathered` named. It is a collective, so all ranks must restore together."""
    for name, module in modules:
        if name in names:
            module.unshard()  # type: ignore[operator]
    for name, parameter in parameters:
        if name in names:
            parameter.all_gather()
