"""The training state: weights, buffers, gradients, optimizers, schedulers, scalers and modes."""

import json
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from typing import Any

import torch

from . import _core, _deepspeed, _in_flight, _lengths, _memory, _native_adam, _replicas, _shards
from ._core import encode_whole
from ._entry import Value, spread, values_of
from ._flats import FlatState
from ._holder import Holder
from ._merge import Merger
from ._names import Names
from ._native import LONG_LIVED, REPLICATED, STORE, Role
from ._recorded import Recorded
from ._roots import Roots
from ._tree import Named

_MODES, _GATHERED = "modes", "gathered copies"


@lru_cache(8)
def _modes(in_eval: tuple[str, ...], frozen: tuple[str, ...]) -> Value:
    return Value(_MODES, Role.MODE, json.dumps({"eval": in_eval, "frozen": frozen}))


@lru_cache(1)
def _lengths_value(lengths: tuple[tuple[str, int], ...]) -> Value:
    return Value("lengths", Role.LENGTHS, json.dumps(dict(lengths), sort_keys=True))


def _settings_of(group: dict[str, Any]) -> dict[str, Any]:
    settings = dict(group)
    del settings["params"]
    settings.pop("param_names", None)
    return settings


def _hyperparameters(prefix: str, index: int, group: dict[str, Any]) -> Holder:
    return Holder(f"{prefix}.param_groups[{index}]", _settings_of(group), group.__setitem__)


class State:
    """A view of the state as it is now. It holds strong references, so it is never kept."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self.engines = engines = roots.engines.items()
        self._optimizers = roots.optimizers.items()
        self._tree, identity, self._modules, self._tensors = roots.survey(self._optimizers)
        known, names = roots.named or (None, None)
        if engines:
            self.engines = [(roots.module_name(each) or name, each) for name, each in engines]
        if (
            not names
            or known != identity
            or engines
            or (names.may_be_displaced and _shards.displaced(self.modules))
        ):
            names = Names(
                self._tree, self.modules, self._tensors, self._optimizers, [each for _, each in engines]
            )
            roots.named = (identity, names) if names.is_lasting else None
        self._names = names
        self._weights = list(map(self._tensors.__getitem__, names.weight_places))

    @cached_property
    def modules(self) -> Named:
        return list(zip(self._tree.modules, self._modules, strict=True))

    @cached_property
    def _parameters(self) -> dict[int, tuple[str, torch.Tensor]]:
        return {id(each): (name, each) for name, each in zip(self._names.weights, self._weights, strict=True)}

    @cached_property
    def _flats(self) -> list[FlatState]:
        found = []
        for prefix, engine in self.engines:
            own = set(map(id, _deepspeed.optimizers(engine)))
            optimizers = [(name, each) for name, each in self._optimizers if id(each) in own]
            for flat in _deepspeed.flats(prefix, engine):
                names = [
                    self._parameters.get(id(each), (f"{flat.name}[{place.start}:]",))[0]
                    for each, place in flat.pieces
                ]
                found.append(FlatState(flat, names, optimizers))
        return found

    def holds(self, tensor: object) -> bool:
        return id(tensor) in self._names.ids or id(tensor) in map(id, self._roots.tracked.values())

    def tensor_names(self) -> dict[int, str]:
        """Of the parameters and buffers, by their ids."""
        buffers = {id(buffers[key]): name for name, buffers, key in self._buffers()}
        return buffers | {key: name for key, (name, _) in self._parameters.items()}

    def _buffers(self) -> Iterator[tuple[str, dict[str, Any], str]]:
        for prefix, module in self.modules:
            for key, _ in module._buffers.items():
                yield f"{prefix}.{key}", module._buffers, key

    def _groups(self) -> Iterator[tuple[str, int, dict[str, Any]]]:
        for prefix, optimizer in self._optimizers:
            for index, group in enumerate(optimizer.param_groups):
                yield prefix, index, group

    def _moments(self, name: str, optimizer: torch.optim.Optimizer) -> Holder:
        """Every parameter is listed, so that moments which did not exist yet are removed again."""
        held, state = self._names.held[name], optimizer.state
        tables = dict(zip(map(id, state), state.values(), strict=True))
        members = {key: tables.get(each) or None for key, each in held.items()}
        return Holder(f"{name}.state", members, partial(self._write_moments, optimizer, held))

    def _write_moments(
        self, optimizer: torch.optim.Optimizer, held: dict[str, int], key: str, moments: Any
    ) -> None:
        if key not in held:
            return
        _, parameter = self._parameters[held[key]]
        if moments is None:
            optimizer.state.pop(parameter, None)
        else:
            optimizer.state[parameter] = {
                kind: _shards.distribute_like(parameter, each) for kind, each in moments.items()
            }

    def _holders(self) -> Iterator[tuple[Role, Holder]]:
        """Those beside the optimizers'."""
        for name, engine in self.engines:
            yield from ((Role.SCALER, each) for each in _deepspeed.scaler_holders(name, engine))
        for role, registry in ((Role.SCHEDULER, self._roots.schedulers), (Role.SCALER, self._roots.scalers)):
            for name, item in registry.items():
                members = {key: each for key, each in vars(item).items() if key != "_per_optimizer_states"}
                yield role, Holder(name, members, vars(item).__setitem__)

    def _tracked(self) -> Holder:
        return Holder("tracked", self._roots.tracked, self._roots.tracked.__setitem__)

    def observe_settings(self) -> list[Value]:
        """What steers a step without being a tensor: hyperparameters, and what is frozen or in eval mode."""
        values = []
        for prefix, index, group in self._groups():
            holder = partial(_hyperparameters, prefix, index, group)
            values += self._names.memo.encode(
                (prefix, index), _settings_of(group), Role.HYPERPARAMETER, holder
            )
        in_eval = _core.switched_off(self._tree.modules, self._modules, True)
        values.append(_modes(in_eval, _core.switched_off(self._names.weights, self._weights, False)))
        return values

    def observe_tracked(self) -> "_core._Found":
        return _core.encode_tracked(self._tracked(), Role.WEIGHT)

    def _observe_weights(self) -> list[Value]:
        names, weights = self._names.weights, self._weights
        parts = _shards.own_parts(weights)
        equal = None
        if self._names.may_be_replicated:
            equal = _replicas.find(self.modules, [each for _, each in self.engines], weights)
        if not equal:
            return values_of(names, Role.WEIGHT, parts, STORE | LONG_LIVED)
        return [
            Value(name, Role.WEIGHT, part, STORE | LONG_LIVED | REPLICATED * (id(each) in equal))
            for name, each, part in zip(names, weights, parts, strict=True)
        ]

    def _observe_buffers(self) -> list[Value]:
        buffers = list(map(self._tensors.__getitem__, self._names.buffer_places))
        return values_of(self._names.buffers, Role.BUFFER, buffers, STORE | LONG_LIVED)

    def _observe_loss_scales(self) -> list[Value]:
        """As tensors, whose value a record shows without its bytes. The first has no engine in its name."""
        scales = [(name, _deepspeed.loss_scale(engine)) for name, engine in self.engines]
        found = [
            (name, torch.tensor([each], dtype=torch.float64, device="cpu"))
            for name, each in scales
            if each is not None
        ]
        return [
            Value(f"{name}.loss_scale" if index else "loss_scale", Role.SCALER, scale)
            for index, (name, scale) in enumerate(found)
        ]

    def observe(self) -> list[Value]:
        values = self._observe_weights()
        if self.engines:
            values += [value for flat in self._flats for value in flat.observe()]
        if self._tree.buffers:
            values += self._observe_buffers()
        for name, optimizer in self._optimizers:
            values += self._names.memo.encode(
                name, optimizer.state, Role.MOMENT, partial(self._moments, name, optimizer)
            )
            for holder in _native_adam.holders(name, optimizer):
                values += encode_whole(holder, Role.MOMENT)
        for role, holder in self._holders():
            values += encode_whole(holder, role)
        if _in_flight.pending:
            values = [each for each in spread(values) if not _in_flight.holds(each.content)]
        if self.engines:
            values += self._observe_loss_scales()
        if self._roots.tracked:
            values += self.observe_tracked()[0]
        return values + self.observe_settings()

    def _with_gradients(self) -> list[tuple[str, torch.Tensor]]:
        tracked = [(value.name, value.content) for value in self.observe_tracked()[0]]
        masters = [(each.flat.name, each.flat.master) for each in self._flats]
        return [
            (name + ".grad", each)
            for name, each in (*self._parameters.values(), *masters, *tracked)
            if isinstance(each, torch.Tensor)
            and each.is_leaf
            and not (each.grad is not None and each.grad.is_sparse)
        ]

    def observe_passing(self) -> list[Value]:
        """What only a snapshot holds: gradients, and which shards had been gathered."""
        values = [
            Value(name, Role.GRADIENT, each.grad)
            for name, each in self._with_gradients()
            if each.grad is not None and not _in_flight.holds(each.grad)
        ]
        gathered = _shards.gathered(self.modules, list(self._parameters.values()))
        return [*values, Value(_GATHERED, Role.VARIABLE, json.dumps(gathered))] if gathered else values

    def observe_lengths(self) -> Value:
        return _lengths_value(
            tuple(_lengths.measure(self._tree.modules, self._modules, self.engines).items())
        )

    def restore_settings(self, recorded: Recorded) -> None:
        for group in self._groups():
            _hyperparameters(*group).restore(recorded, Merger(recorded))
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

    def _restore_weights(self, recorded: Recorded) -> None:
        parameters = list(self._parameters.values())
        _shards.release(self.modules, [each for _, each in self.engines])
        for name, parameter in parameters:
            recorded.bring_back(name, _shards.own_part(parameter))
            _shards.clear_padding(parameter)
        _shards.gather(set(recorded.read_tree(_GATHERED) or ()), self.modules, parameters)

    def restore(self, recorded: Recorded) -> None:
        merger = Merger(recorded, deep=True)
        self._restore_weights(recorded)
        for flat in self._flats:
            flat.restore(recorded, merger)
        device = next((str(each.device) for _, each in self._parameters.values()), "cpu")
        for name, buffers, key in self._buffers():
            live = buffers[key]
            buffers[key] = merger.merge(
                live, ["tensor", name, device if live is None else live.device], False
            )
        for name, optimizer in self._optimizers:
            for holder in (self._moments(name, optimizer), *_native_adam.holders(name, optimizer)):
                holder.restore(recorded, merger)
        for _, holder in self._holders():
            holder.restore(recorded, merger)
        self._tracked().restore(recorded, merger)
        self.restore_settings(recorded)
        self._restore_gradients(recorded)

    def _restore_gradients(self, recorded: Recorded) -> None:
        for name, each in self._with_gradients():
            if _in_flight.holds(each.grad):
                continue
            if name not in recorded.values:
                each.grad = None
                continue
            is_restored = each.grad is not None and recorded.overwrite(name, each.grad)
            if not is_restored and _memory.local_part(each) is not None:
                each.grad = _shards.distribute_like(each, recorded.make_tensor(name, each.device))
