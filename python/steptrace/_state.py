"""The training state: weights, buffers, gradients, optimizers, schedulers, scalers and modes."""

import json
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from itertools import chain, compress
from operator import attrgetter, itemgetter, not_
from typing import Any

import torch

from . import _deepspeed, _in_flight, _lengths, _memory, _native_adam, _replicas, _shards
from ._encode import Encoder, History, Keep
from ._entry import Value, spread, values_of
from ._flats import FlatState
from ._holder import Holder
from ._merge import Merger
from ._native import LONG_LIVED, REPLICATED, STORE, Role
from ._recorded import Recorded
from ._roots import Roots

_MODES, _GATHERED = "modes", "gathered copies"
_name_in, _tensor_in = itemgetter(0), itemgetter(1)
_is_training, _is_trained = attrgetter("training"), attrgetter("requires_grad")


@lru_cache(8)
def _modes(in_eval: tuple[str, ...], frozen: tuple[str, ...]) -> Value:
    return Value(_MODES, Role.MODE, json.dumps({"eval": in_eval, "frozen": frozen}))


@lru_cache(1)
def _lengths_value(lengths: tuple[tuple[str, int], ...]) -> Value:
    return Value("lengths", Role.LENGTHS, json.dumps(dict(lengths), sort_keys=True))


class State:
    """A view of the state as it is now. It holds strong references, so it is never kept."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._tree, self._contents = roots.walk()
        self.modules = list(zip(self._tree.modules, self._contents.modules, strict=True))
        self.engines = [(roots.module_name(each) or name, each) for name, each in roots.engines.items()]
        self._optimizers = roots.optimizers.items()

    @cached_property
    def _displaced(self) -> dict[int, torch.Tensor]:
        return _shards.displaced(self.modules)

    @cached_property
    def _parameters(self) -> dict[int, tuple[str, torch.Tensor]]:
        held: list[Any] = self._contents.parameters
        if self._displaced:
            held = [self._displaced.get(id(each), each) for each in held]
        pairs = list(zip(map(id, held), zip(self._tree.parameters, held, strict=True), strict=True))
        found = dict(pairs)
        if len(found) < len(pairs):
            found.update(reversed(pairs))  # a tied weight keeps its first name
        found.pop(id(None), None)
        for _, engine in self.engines:
            for low, master in _deepspeed.whole_masters(engine):
                if id(low) in found:
                    found[id(master)] = (found[id(low)][0] + ".master", master)
        for prefix, optimizer in self._optimizers:
            held = self._held(optimizer)
            if not all(map(found.__contains__, map(id, held))):
                for index, each in enumerate(held):
                    found.setdefault(id(each), (f"{prefix}.params[{index}]", each))
        return found

    @cached_property
    def _flat_ids(self) -> set[int]:
        return {id(master) for _, engine in self.engines for master in _deepspeed.flat_masters(engine)}

    def _held(self, optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
        held = list(chain.from_iterable(group["params"] for group in optimizer.param_groups))
        return [each for each in held if id(each) not in self._flat_ids] if self.engines else held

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

    @cached_property
    def _tensor_ids(self) -> frozenset[int]:
        held = (self._held(each) for _, each in self._optimizers)
        own = chain(self._contents.parameters, self._contents.buffers, self._roots.tracked.values(), *held)
        masters = (*self._parameters, *self._flat_ids) if self.engines else ()
        return frozenset(chain(map(id, own), map(id, self._displaced.values()), masters))

    def holds(self, tensor: object) -> bool:
        return id(tensor) in self._tensor_ids

    def tensor_names(self) -> dict[int, str]:
        """Of the parameters and buffers, by their ids."""
        buffers = {id(buffers[key]): name for name, buffers, key in self._buffers()}
        return buffers | {key: name for key, (name, _) in self._parameters.items()}

    def _buffers(self) -> Iterator[tuple[str, dict[str, Any], str]]:
        for prefix, module in self.modules:
            for key, _ in module._buffers.items():
                yield f"{prefix}.{key}", module._buffers, key

    def _hyperparameters(self) -> Iterator[Holder]:
        for prefix, optimizer in self._optimizers:
            for index, group in enumerate(optimizer.param_groups):
                members = dict(group)
                del members["params"]
                members.pop("param_names", None)
                yield Holder(f"{prefix}.param_groups[{index}]", members, group.__setitem__)

    def _moments(self, name: str, optimizer: torch.optim.Optimizer) -> Holder:
        """Every parameter is listed, so that moments which did not exist yet are removed again."""
        keys = {self._parameters[id(each)][0]: each for each in self._held(optimizer)}
        members = {key: optimizer.state.get(each) or None for key, each in keys.items()}

        def write(key: str, moments: dict[str, Any] | None) -> None:
            if moments is not None and key in keys:
                optimizer.state[keys[key]] = {
                    kind: _shards.distribute_like(keys[key], each) for kind, each in moments.items()
                }
            elif key in keys:
                optimizer.state.pop(keys[key], None)

        return Holder(f"{name}.state", members, write)

    def _observe_moments(self, name: str, optimizer: torch.optim.Optimizer) -> list[Value]:
        ids = list(map(id, self._held(optimizer)))
        owners = ids, list(map(_name_in, map(self._parameters.__getitem__, ids)))
        holder = partial(self._moments, name, optimizer)
        return self._roots.memo.moments(name, owners, optimizer.state, holder) + [
            value
            for each in _native_adam.holders(name, optimizer)
            for value in each.observe_whole(Role.MOMENT)
        ]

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
        named = self._parameters.values()
        in_eval = compress(self._tree.modules, map(not_, map(_is_training, self._contents.modules)))
        frozen = compress(map(_name_in, named), map(not_, map(_is_trained, map(_tensor_in, named))))
        values = chain.from_iterable(map(self._roots.memo.hyperparameters, self._hyperparameters()))
        return [*values, _modes(tuple(in_eval), tuple(frozen))]

    def observe_tracked(self) -> Encoder:
        encoder = Encoder(Role.WEIGHT, deep=True, is_state=True)
        self._tracked().observe(encoder, History(), Keep.NUMBERS)
        return encoder

    def _observe_weights(self) -> list[Value]:
        named = self._parameters.values()
        parameters = list(map(_tensor_in, named))
        equal = _replicas.find(self.modules, [each for _, each in self.engines], parameters)
        parts = _shards.own_parts(parameters)
        if not equal:
            return values_of(list(map(_name_in, named)), Role.WEIGHT, parts, STORE | LONG_LIVED)
        return [
            Value(name, Role.WEIGHT, part, STORE | LONG_LIVED | REPLICATED * (id(each) in equal))
            for (name, each), part in zip(named, parts, strict=True)
        ]

    def _observe_buffers(self) -> list[Value]:
        are_set = [each is not None for each in self._contents.buffers]
        names, buffers = compress(self._tree.buffers, are_set), compress(self._contents.buffers, are_set)
        return values_of(list(names), Role.BUFFER, list(buffers), STORE | LONG_LIVED)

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
            values += self._observe_moments(name, optimizer)
        for role, holder in self._holders():
            values += holder.observe_whole(role)
        if not _in_flight.is_empty():
            values = [each for each in spread(values) if not _in_flight.holds(each.content)]
        if self.engines:
            values += self._observe_loss_scales()
        if self._roots.tracked:
            values += self.observe_tracked().values
        return values + self.observe_settings()

    def _with_gradients(self) -> list[tuple[str, torch.Tensor]]:
        tracked = [(value.name, value.content) for value in self.observe_tracked().values]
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
        return _lengths_value(tuple(_lengths.measure(self.modules, self.engines).items()))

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
