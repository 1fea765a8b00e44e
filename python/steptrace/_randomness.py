"""Every random number generator of the job: their states as bytes, and restoring them."""

import _random
import json
import random
import struct
import sys
from collections.abc import Iterator
from typing import Any

import torch

from . import _core, _memory
from ._entry import Value
from ._native import Role
from ._recorded import Recorded

_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")

try:
    import numpy.random

    _NUMPY_GENERATORS: tuple[type, ...] = (numpy.random.Generator, numpy.random.RandomState)
    _GLOBALS: dict[str, Any] = {"numpy": numpy.random.mtrand._rand}
    _SELF_CONTAINED = tuple(getattr(numpy.random, name) for name in _BIT_GENERATORS)
except ImportError:
    _NUMPY_GENERATORS, _GLOBALS, _SELF_CONTAINED = (), {}, ()

_GLOBALS |= {"torch": torch.default_generator, "python": random._inst}
# The sizes of those that hold all their state in their own bytes, apart from a bit generator or gauss_next.
_BODIES = {kind: kind.__basicsize__ for kind in (*_NUMPY_GENERATORS, *_SELF_CONTAINED)}
_BODIES[random.Random] = _random.Random.__basicsize__
_RNG = Role.RNG
_PYTHON_STATE = struct.Struct("625I?d")
_FIRST_NUMBER = 1 << 62  # generators are numbered apart from storages
# The modules with a tracker of generator states for model parallelism. GPT-NeoX uses DeepSpeed's.
_TRACKERS = {
    "megatron.core.tensor_parallel.random": "megatron",
    "megatron.mpu.random": "megatron.mpu",
    "deepspeed.runtime.activation_checkpointing.checkpointing": "deepspeed",
}


class _Parked:
    """A state that a tracker holds as a tensor, until a fork lends it to the device's generator."""

    def __init__(self, states: dict[str, torch.Tensor], name: str, identity: int) -> None:
        self._states, self._name, self._cdata = states, name, identity

    def get_state(self) -> torch.Tensor:
        return self._states[self._name]

    def set_state(self, state: torch.Tensor) -> None:
        self._states[self._name] = state  # not in place: checkpointed layers keep the old one


_TORCH_GENERATORS = (torch.Generator, _Parked)


def _tracked() -> Iterator[tuple[str, Any]]:
    seen: set[int] = set()
    for module, label in _TRACKERS.items():
        tracker = getattr(sys.modules.get(module), "__dict__", {}).get("_CUDA_RNG_STATE_TRACKER")
        states = {} if id(tracker) in seen else getattr(tracker, "states_", {})
        seen.add(id(tracker))
        for index, (name, state) in enumerate(states.items()):
            if isinstance(state, torch.Generator):  # as CUDA graphs need
                yield f"{label}[{name!r}]", state
            elif isinstance(state, torch.Tensor) and state.is_cpu:
                yield f"{label}[{name!r}]", _Parked(states, name, id(tracker) + index)


def is_generator_type(kind: type) -> bool:
    known = (torch.Generator, random.Random, *_NUMPY_GENERATORS)
    return issubclass(kind, known) and not issubclass(kind, random.SystemRandom)


def recipe(generator: Any) -> str:
    """What `make` needs to build another of this kind."""
    if isinstance(generator, torch.Generator):
        return f"torch {generator.device}"
    if isinstance(generator, random.Random):
        return "python "
    return f"numpy {type(getattr(generator, 'bit_generator', generator)).__name__}"


def make(description: str) -> Any:
    family, _, detail = description.partition(" ")
    if family == "torch":
        return torch.Generator(detail)
    if family == "python":
        return random.Random()
    if detail in _BIT_GENERATORS:
        return numpy.random.Generator(getattr(numpy.random, detail)())
    return numpy.random.RandomState()


def state_of(generator: Any) -> bytes:
    if isinstance(generator, _TORCH_GENERATORS):
        return _core.torch_state(generator)
    if isinstance(generator, random.Random):
        _, words, gauss = random.Random.getstate(generator)
        return _PYTHON_STATE.pack(*words, gauss is not None, gauss or 0.0)
    is_legacy = isinstance(generator, numpy.random.RandomState)
    fields = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    return json.dumps(fields, default=lambda words: {words.dtype.name: words.tobytes().hex()}).encode()


def _decode_words(fields: dict[str, Any]) -> Any:
    for dtype in ("uint32", "uint64"):
        if dtype in fields:
            return numpy.frombuffer(bytes.fromhex(fields[dtype]), dtype)
    return fields


def _set_state(generator: Any, state: bytes) -> None:
    if isinstance(generator, _TORCH_GENERATORS):
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif isinstance(generator, random.Random):
        *words, has_gauss, gauss = _PYTHON_STATE.unpack(state)
        random.Random.setstate(generator, (3, tuple(words), gauss if has_gauss else None))
    elif isinstance(generator, numpy.random.RandomState):
        generator.set_state(json.loads(state, object_hook=_decode_words))
    else:
        generator.bit_generator.state = json.loads(state, object_hook=_decode_words)


def identity(generator: Any) -> int:
    """The dispatcher wraps a torch generator anew for each call."""
    return int(getattr(generator, "_cdata", id(generator)))


def memory_of(generator: Any, state: bytes) -> _memory.Memory:
    return _memory.of_bytes(
        state, b"state", _FIRST_NUMBER + identity(generator) if _memory.storages.active else 0
    )


class Randomness:
    def __init__(self) -> None:
        self._private: dict[str, Any] = {}
        self._last: dict[str, object] = {}

    def adopt(self, found: dict[str, Any], complete: bool) -> None:
        """Takes in the private generators that a walk of the variables came across, by their paths."""
        self._private = found if complete else self._private | found

    def generators(self) -> dict[str, Any]:
        named = _GLOBALS
        if torch.cuda.is_initialized():
            named = named | {
                f"torch.cuda:{at}": each for at, each in enumerate(torch.cuda.default_generators)
            }
        if not sys.modules.keys().isdisjoint(_TRACKERS):
            named = named | dict(_tracked())
        if not self._private:
            return named
        shared = set(map(identity, named.values()))
        return named | {name: each for name, each in self._private.items() if identity(each) not in shared}

    def name_of(self, generator: Any) -> str:
        names = (name for name, each in self.generators().items() if identity(each) == identity(generator))
        return next(names, "a private generator")

    def observe(self) -> list[Value]:
        named = self.generators()
        values: list[Any] = _core.observe_generators(named, _RNG, self._last)
        if not _memory.storages.active:
            return values
        return [
            Value(name, role, memory_of(named[name], state), flags) for name, role, state, flags in values
        ]

    def restore(self, recorded: Recorded) -> None:
        for name, generator in self.generators().items():
            state = recorded.read_bytes(name)
            if state is not None and state != state_of(generator):
                _set_state(generator, state)
                recorded.note(name + " generator")


_core.lend(Generator=torch.Generator, Random=random.Random, bodies=_BODIES, state_of=state_of, recipe=recipe)
