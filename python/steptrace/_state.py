"""The training state: weights, buffers, gradients, optimizers, schedulers, scalers and modes."""

import json
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from . import _memory, _objects
from ._encode import Encoder, History, Keep
from ._entry import Value
from ._holder import Holder
from ._merge import Merger
from ._native import LONG_LIVED, STORE, Role
from ._recorded import Recorded
from ._roots import Roots

_MODES = "modes"


class State:
    """A view of the state as it is now. It holds strong references, so it is never kept."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self.modules = list(roots.modules())
        self._parameters: dict[int, tuple[str, torch.Tensor]] = {}
        for prefix, module in self.modules:
            for key, parameter in module._parameters.items():
                if parameter is not None:  # a tied weight keeps its first name
                    self._parameters.setdefault(id(parameter), (f"{prefix}.{key}", parameter))
        for prefix, optimizer in roots.optimizers.items():
            held = (each for group in optimizer.param_groups for each in group["params"])
            for index, each in enumerate(held):
                if id(each) not in self._parameters:
                    self._parameters[id(each)] = (f"{prefix}.params[{index}]", each)

    def tensor_ids(self) -> frozenset[int]:
        buffers = (id(buffer) for _, module in self.modules for buffer in module._buffers.values())
        return frozenset((*self._parameters, *buffers, *map(id, self._roots.tracked.values())))

    def _buffers(self) -> Iterator[tuple[str, dict[str, Any], str]]:
        for prefix, module in self.modules:
            for key in module._buffers:
                yield f"{prefix}.{key}", module._buffers, key

    def _hyperparameters(self) -> Iterator[Holder]:
        for prefix, optimizer in self._roots.optimizers.items():
            for index, group in enumerate(optimizer.param_groups):
                members = {key: value for key, value in group.items() if key not in ("params", "param_names")}
                yield Holder(f"{prefix}.param_groups[{index}]", members, group.__setitem__)

    def _moments(self, name: str, optimizer: torch.optim.Optimizer) -> Holder:
        """Every parameter is listed, so that moments which did not exist yet are removed again."""
        held = (each for group in optimizer.param_groups for each in group["params"])
        keys = {self._parameters[id(each)][0]: each for each in held}
        members = {key: optimizer.state.get(each) or None for key, each in keys.items()}

        def write(key: str, moments: dict[str, Any] | None) -> None:
            if moments is not None and key in keys:
                optimizer.state[keys[key]] = moments
            elif key in keys:
                optimizer.state.pop(keys[key], None)

        return Holder(f"{name}.state", members, write)

    def _holders(self) -> Iterator[tuple[Role, Holder]]:
        for name, optimizer in self._roots.optimizers.items():
            yield Role.MOMENT, self._moments(name, optimizer)
        for role, registry in ((Role.SCHEDULER, self._roots.schedulers), (Role.SCALER, self._roots.scalers)):
            for name, item in registry.items():
                members = {key: each for key, each in vars(item).items() if key != "_per_optimizer_states"}
                yield role, Holder(name, members, vars(item).__setitem__)

    def _tracked(self) -> Holder:
        return Holder("tracked", self._roots.tracked, self._roots.tracked.__setitem__)

    def observe_settings(self) -> list[Value]:
        """What steers a step without being a tensor: hyperparameters, and what is frozen or in eval mode."""
        modes = {
            "eval": [name for name, module in self.modules if not module.training],
            "frozen": [name for name, parameter in self._parameters.values() if not parameter.requires_grad],
        }
        values = [
            value for holder in self._hyperparameters() for value in holder.observe_whole(Role.HYPERPARAMETER)
        ]
        return [*values, Value(_MODES, Role.MODE, json.dumps(modes))]

    def observe_tracked(self) -> Encoder:
        encoder = Encoder(Role.WEIGHT, deep=True, is_state=True)
        self._tracked().observe(encoder, History(), Keep.NUMBERS)
        return encoder

    def observe(self) -> list[Value]:
        flags = STORE | LONG_LIVED
        values = [Value(name, Role.WEIGHT, parameter, flags) for name, parameter in self._parameters.values()]
        values += [
            Value(name, Role.BUFFER, buffers[key], flags)
            for name, buffers, key in self._buffers()
            if buffers[key] is not None
        ]
        for role, holder in self._holders():
            values += holder.observe_whole(role)
        return values + self.observe_tracked().values + self.observe_settings()

    def _with_gradients(self) -> list[tuple[str, torch.Tensor]]:
        tracked = [(value.name, value.content) for value in self.observe_tracked().values]
        return [
            (name + ".grad", each)
            for name, each in (*self._parameters.values(), *tracked)
            if isinstance(each, torch.Tensor)
            and each.is_leaf
            and not (each.grad is not None and each.grad.is_sparse)
        ]

    def observe_gradients(self) -> list[Value]:
        return [
            Value(name, Role.GRADIENT, each.grad)
            for name, each in self._with_gradients()
            if each.grad is not None
        ]

    def observe_lengths(self) -> Value:
        lengths = {}
        for prefix, module in self.modules:
            for key in vars(module).keys() - _objects.MODULE_INTERNALS:
                member = vars(module)[key]
                inner = _objects.members(member) if _objects.sort_of(member) is _objects.Sort.OBJECT else {}
                for path, each in ((key, member), *((f"{key}.{name}", each) for name, each in inner.items())):
                    if type(each) in (list, dict, set, deque):
                        lengths[f"{prefix}.{path}"] = len(each)
        return Value("lengths", Role.LENGTHS, json.dumps(lengths, sort_keys=True))

    def restore_settings(self, recorded: Recorded) -> None:
        for holder in self._hyperparameters():
            holder.restore(recorded, Merger(recorded))
        modes = recorded.read_tree(_MODES)
        if modes is None:
            return
        in_eval, frozen = set(modes["eval"]), set(modes["frozen"])
        for name, module in self.modules:
            if module.training == (name in in_eval):
                module.training = name not in in_eval
                recorded.note(_MODES)
        for name, parameter in self._parameters.values():
            if (
                parameter.requires_grad == (name in frozen)
                and parameter.is_leaf
                and parameter.is_floating_point()
            ):
                parameter.requires_grad_(name not in frozen)
                recorded.note(_MODES)

    def restore(self, recorded: Recorded) -> None:
        merger = Merger(recorded, deep=True)
        for name, parameter in self._parameters.values():
            if name in recorded.values and not recorded.matches(name, parameter):
                recorded.overwrite(name, parameter)
        device = next((str(each.device) for _, each in self._parameters.values()), "cpu")
        for name, buffers, key in self._buffers():
            live = buffers[key]
            buffers[key] = merger.merge(
                live, ["tensor", name, device if live is None else live.device], False
            )
        for _, holder in self._holders():
            holder.restore(recorded, merger)
        self._tracked().restore(recorded, merger)
        self.restore_settings(recorded)
        for name, each in self._with_gradients():
            if name not in recorded.values:
                each.grad = None
            elif each.grad is None or not recorded.overwrite(name, each.grad):
                each.grad = (
                    recorded.make_tensor(name, each.device) if _memory.local_part(each) is each else each.grad
                )
