"""Runs a tape with PyTorch alone, and logs its events for the command to compare."""

import ctypes
import importlib
import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from . import (
    _admission,
    _memory,
    _native,
    _observers,
    _operands,
    _operators,
    _randomness,
    _settings,
    _switches,
)
from ._entry import Entry
from ._native import Kind, Role
from ._observers import Seen
from ._sites import NOWHERE, Site
from ._tape_codec import decode
from ._tape_storages import Storages, mentioned, read_into

_RAN, _APPLIED = "ran", "applied"


class Step(NamedTuple):
    point: int
    name: str
    detail: dict[str, Any]
    size: int  # of its bytes
    site: Site  # of its event


@dataclass
class _Open:
    """An event between its call and its end."""

    seen: Seen
    result: Any = None
    error: Exception | None = None
    state: bytes = b""  # of its generator
    recorded: list[Step] = field(default_factory=list)


def _read_tape() -> Iterator[Step]:
    site = _native.SiteStruct(ctypes.sizeof(_native.SiteStruct))
    for point in itertools.count():
        size = _native.planned(point, site)
        if size < 0:
            return
        name, file, code, module = (
            each.decode(errors="replace") for each in (site.name, site.file, site.code, site.module)
        )
        yield Step(point, name, json.loads(site.detail), size, Site(file, site.line, code, module))


def _import_operators(modules: list[str]) -> set[str]:
    """Returns the namespaces that the user has asked for. PyTorch registers some of its own only late."""
    before = _admission.namespaces()
    for name in modules:
        try:
            importlib.import_module(name)
        except Exception as error:
            raise ValueError(f"cannot import {name} ({error}); put its directory on PYTHONPATH") from error
    return {each for each in _admission.namespaces() - before if "c10d" not in each and each != "symm_mem"}


class Runner:
    def __init__(self, tape: list[Step]) -> None:
        self._tape = tape
        has_gpu = any(step.detail["device"] != "cpu" for step in tape if step.name == "storage")
        self.to_cpu = has_gpu and (
            os.environ.get("STEPTRACE_DEVICE") == "cpu" or not torch.cuda.is_available()
        )
        if has_gpu and not self.to_cpu:
            torch.cuda.init()
        self._storages = Storages(self.to_cpu)
        self._operands = _operands.Operands()
        self._generators: dict[int, Any] = {}
        self._open: dict[int, _Open] = {}
        self._fill = -1
        self._has_stopped = False
        self._observers: list[_observers.Observer] = []
        modules = [each for each in os.environ.get("STEPTRACE_IMPORT", "").split(",") if each]
        custom = _import_operators(modules) if modules else set()
        names = {step.detail["op"] for step in tape if step.name == "call"}
        self._functions = {name: self._admit(name, custom) for name in names}

    @staticmethod
    def _admit(name: str, custom: set[str]) -> Any:
        """All operators are admitted before the first runs. None is one whose effects are applied."""
        namespace = name.partition(".")[0]
        if namespace in _admission.OWN:
            importlib.import_module(_admission.OWN[namespace])
        function = _admission.find(name) if namespace in _admission.OWN or namespace in custom else None
        if function is None or _admission.is_tensor_operator(function):
            return function
        raise ValueError(f"it calls {name}, and a pack may call only operators on tensors")

    def run(self) -> None:
        self._observers = _observers.wanted()
        last_use = {storage: step.point for step in self._tape for storage in mentioned(step.detail)}
        actions = {
            "switches": self._switch,
            "storage": lambda step: self._storages.declare(step.detail),
            "load": self._load,
            "generator": self._seed,
            "call": self._call,
            "data": self._apply,
            "done": self._finish,
        }
        for step in self._tape:
            actions[step.name](step)
            if self._has_stopped:
                return
            for storage in mentioned(step.detail):
                if last_use[storage] == step.point:
                    self._storages.release(storage)
        for ordinal in list(self._open):  # the job never came back from these
            self._finish(Step(-1, "done", {"event": ordinal, "outputs": []}, 0, NOWHERE))

    def _switch(self, step: Step) -> None:
        _switches.apply(step.detail)
        self._fill = step.detail.get("fill", self._fill)
        if "threads" in step.detail:
            _settings.share_threads()

    def _load(self, step: Step) -> None:
        if step.detail["why"] == "result":
            self._open[step.detail["event"]].recorded.append(step)
        else:
            self._storages.load(step.point, step.detail, step.size)

    def _seed(self, step: Step) -> None:
        device = self._storages.device(step.detail["device"])
        is_moved = device.type != step.detail["device"].partition(":")[0]
        generator = _operands.default_generator(device) if step.detail["default"] else torch.Generator(device)
        self._generators[step.detail["generator"]] = generator
        if not is_moved:  # a CPU cannot go on from a GPU's state
            generator.set_state(read_into(torch.empty(step.size, dtype=torch.uint8), step.point))

    def _begin(self, step: Step, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Open:
        name, ordinal = step.detail["op"], step.detail["event"]
        operator = (function and _operators.describe(function)) or _operators.describe_kernel(name, (), 0)
        bound = operator.bind(args, kwargs) if function else []
        detail = f"{ordinal} {_RAN if function else _APPLIED}"
        entry = Entry(Kind.OPERATOR, operator.name, step.site, detail=detail)
        self._operands.add_reads(entry, bound)
        number = int(os.environ["STEPTRACE_TAPE"])
        seen = Seen(ordinal, number, operator, bound, function, args, kwargs, entry)
        if earlier := self._open.pop(ordinal, None):  # it was to be applied as data, and then raised
            earlier.seen.entry.commit()
        self._open[ordinal] = _Open(seen)
        return self._open[ordinal]

    def _add_listed(self, entry: Entry, step: Step) -> None:
        for label, role, item, node in step.detail.get("operands", ()):
            self._operands.add(entry, _native.encode(label), Role(role), item, self._storages.tensor(node))

    def _apply(self, step: Step) -> None:
        seen = self._begin(step, None, (), {}).seen
        self._add_listed(seen.entry, step)
        for each in self._observers:
            each.before(seen)
        seen.entry.start()

    def _decode(self, node: Any) -> Any:
        return decode(node, self._storages.tensor, self._generators.__getitem__, self._storages.device)

    def _call(self, step: Step) -> None:
        function = self._functions[step.detail["op"]]
        if function is None and step.detail["op"].startswith("aten."):
            event = self._begin(step, None, (), {})
            event.error = NotImplementedError(f"this PyTorch has no operator {step.detail['op']}")
            return
        if function is None:
            self._apply(step)
            return
        args = tuple(self._decode(step.detail["args"]))
        kwargs = {name: self._decode(node) for name, node in step.detail["kwargs"].items()}
        if kwargs.get("pin_memory") and not torch.cuda.is_available():
            kwargs["pin_memory"] = False
        event = self._begin(step, function, args, kwargs)
        seen = event.seen
        if "draws" in step.detail:
            seen.generator = self._generators[step.detail["draws"]]
            event.state = _randomness.state_of(seen.generator)
        for each in self._observers:
            each.before(seen)
        seen.entry.start()
        size = args[0].untyped_storage().nbytes() if seen.operator.resizes else 0
        try:
            event.result = function(*args, **kwargs)
        except Exception as error:
            event.error = error
            return
        is_fresh = seen.operator.allocates or seen.operator.resizes
        if is_fresh and not _operands.is_filled_by_torch(self._fill):
            _operands.fill(event.result, size, self._fill)

    def _load_recorded(self, event: _Open) -> None:
        for step in event.recorded:
            self._storages.load(step.point, step.detail, step.size)

    def _fail(self, step: Step, event: _Open, error: Exception) -> None:
        for each in self._observers:
            each.failed(event.seen, error)
        event.seen.entry.commit(_native.FAILED, error)
        can_go_on = step.detail.get("raised") or "kept" in step.detail
        self._has_stopped = "CUDA error" in str(error) or not can_go_on
        if not self._has_stopped:
            self._load_recorded(event)

    def _finish(self, step: Step) -> None:
        event = self._open.pop(step.detail["event"])
        seen = event.seen
        if event.error is not None:
            self._fail(step, event, event.error)
            return
        outputs = [tensor for _, _, tensor in _operators.outputs(seen.bound, event.result)]
        self._operands.add_writes(seen.entry, seen.operator, seen.bound, event.result)
        self._add_listed(seen.entry, step)
        if seen.generator is not None:
            _operands.add_draw(
                seen.entry, "", seen.generator, event.state, _randomness.state_of(seen.generator)
            )
        for node, output in zip(step.detail["outputs"], outputs, strict=False):
            if node is not None:
                self._storages.adopt(node, output)
        for each in self._observers:
            each.after(seen, event.result)
        seen.entry.commit()
        if seen.func is None or step.detail.get("kept"):
            self._load_recorded(event)


def main() -> None:
    _observers.prepare()
    if _native.attach((ctypes.c_char_p * 1)(), b".") != _native.REPLAY:
        raise SystemExit("steptrace: only `steptrace replay FILE` runs this")
    _memory.storages.active = True
    try:
        tape = list(_read_tape())
        if any(step.name == "switches" and step.detail.get("deterministic", [0])[0] for step in tape):
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        runner = Runner(tape)
        _switches.apply(next((step.detail for step in tape if step.name == "switches"), {}))
        _settings.log_settings()
        if runner.to_cpu:
            Entry(Kind.TAPE, "moved").commit()
        with torch._C._AutoDispatchBelowAutograd():
            runner.run()
    except Exception as error:
        Entry(Kind.FAILURE, type(error).__name__, detail=str(error)[:1000]).commit(0, error)
    Entry(Kind.EXIT).commit()
