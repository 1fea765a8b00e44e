"""Reads a trace or a pack from a notebook. The `steptrace` command does the reading."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _installed

if TYPE_CHECKING:
    import torch


class Error(Exception):
    """The command refused, or a replay diverged. The message is the command's."""


@dataclass(frozen=True)
class Step:
    number: int
    loss: float | None  # the mean of its micro-batches'
    has_snapshot: bool
    is_finished: bool


@dataclass(frozen=True)
class Value:
    name: str
    role: str
    dtype: str
    shape: tuple[int, ...]
    non_finite: int


@dataclass(frozen=True)
class Event:
    number: int  # as bisect prints it
    kind: str
    name: str
    file: str | None
    line: int | None
    arguments: dict[str, Any]  # those that are not tensors
    error: str | None
    values: tuple[Value, ...]


def _value(fields: dict[str, Any]) -> Value:
    return Value(
        fields["name"], fields["role"], fields["dtype"], tuple(fields["shape"]), fields["non_finite"]
    )


def _event(fields: dict[str, Any]) -> Event:
    source = fields["source"] or {}
    place = source.get("file"), source.get("line")
    values = tuple(map(_value, fields["values"]))
    return Event(
        fields["event"], fields["kind"], fields["name"], *place, fields["detail"], fields["error"], values
    )


def load(path: str | os.PathLike[str]) -> dict[str, torch.Tensor]:
    """The tensors of a file that `steptrace dump` wrote: contiguous, and on the CPU."""
    import torch

    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        layouts, start = header.pop("__metadata__"), file.tell()
        tensors = {}
        for name, fields in header.items():
            layout, (first, end) = json.loads(layouts[name]), fields["data_offsets"]
            dtype = vars(torch).get(layout["dtype"])
            if not isinstance(dtype, torch.dtype):  # a generator's state, or a device's raw memory
                dtype, layout["shape"] = torch.uint8, fields["shape"]
            file.seek(start + first)
            data = bytearray(file.read(end - first))
            flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
            tensors[name] = flat.reshape(layout["shape"])
        return tensors


class Run:
    """A trace or a pack. A rank of None is the one that the verdict names, or else the lowest."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        self.ranks: list[int] = self._dump(None, None)["ranks"]

    def __repr__(self) -> str:
        return f"steptrace.open({self.path!r})"

    def _dump(self, step: int | None, rank: int | None, *options: str) -> dict[str, Any]:
        place = [f"--{name}={value}" for name, value in (("step", step), ("rank", rank)) if value is not None]
        command = [_installed.command(), "dump", self.path, "--json", *place, *options]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if not done.stdout:
            raise Error(done.stderr.decode(errors="replace").strip())
        result: dict[str, Any] = json.loads(done.stdout)
        if done.returncode:
            raise Error(result.get("error") or f"the replay diverged: {result['replay']['difference']}")
        return result

    def _load(self, step: int, rank: int | None, *options: str) -> dict[str, torch.Tensor]:
        with tempfile.TemporaryDirectory() as directory:
            path = os.path.join(directory, "tensors")
            self._dump(step, rank, *options, "-o", path)
            return load(path)

    def steps(self, rank: int | None = None) -> list[Step]:
        rows = self._dump(None, rank)["steps"]
        return [
            Step(
                row["step"],
                None if row["loss"] is None else float(row["loss"]),
                row["snapshot"],
                row["finished"],
            )
            for row in rows
        ]

    def events(self, step: int, rank: int | None = None, *, replay: bool = False) -> list[Event]:
        """With `replay`, the recorded command is run if the step's events are not stored."""
        listed = self._dump(step, rank, "--list", *([] if replay else ["--stored"]))["list"]
        return [_event(each) for each in listed if each["event"] is not None]

    def values(self, step: int, rank: int | None = None) -> list[Value]:
        """What is stored of a step: its batches, and the state before it if it has a snapshot."""
        return [_value(each) for each in self._dump(step, rank)["tensors"]]

    def tensor(self, name: str, step: int, rank: int | None = None) -> torch.Tensor:
        found = self.tensors(name, step, rank)
        if name not in found:
            raise Error(f"no stored tensor is named {name!r}. Next: values() lists them")
        return found[name]

    def tensors(self, pattern: str, step: int, rank: int | None = None) -> dict[str, torch.Tensor]:
        """The stored tensors whose names match a glob."""
        return self._load(step, rank, f"--name={pattern}")

    def replay_event(self, event: int | Event, step: int, rank: int | None = None) -> dict[str, torch.Tensor]:
        """Runs the recorded command, or the pack, and returns what the event read and wrote."""
        return self._load(step, rank, f"--event={event.number if isinstance(event, Event) else event}")
