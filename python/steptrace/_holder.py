"""A named group of Python values that is saved and restored as one tree."""

import json
from collections import UserDict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from . import _core, _in_flight, _memory
from ._merge import Merger
from ._recorded import Recorded
from ._tree import first_parameter


class Holder(NamedTuple):
    name: str
    members: dict[str, Any]
    write: Callable[[str, Any], None]
    batch: frozenset[str] = frozenset()  # members that are a step's data, such as a loop's targets

    def restore(self, recorded: Recorded, merger: Merger) -> None:
        def write(name: str, value: Any) -> None:
            if not isinstance(value, list | tuple | dict) and not hasattr(value, "shape"):
                recorded.note(f"{self.name}.{name}")
            self.members[name] = value
            self.write(name, value)

        for name, node in (recorded.read_tree(self.name) or {}).items():
            merger.members(self.members, {name: node}, write, in_batch=name in self.batch)


def batch_holder(name: str, members: dict[str, Any]) -> Holder:
    """Restoring it leaves the recorded values in `members`."""
    return Holder(name, members, members.__setitem__, frozenset(members))


# For the encoding.
_core.lend(
    Holder=Holder, UserDict=UserDict, quote=json.encoder.encode_basestring_ascii, strided=torch.strided
)
_core.lend(first_parameter=first_parameter)
_core.lend(in_flight=_in_flight.pending, is_in_flight=_in_flight.holds, local_part=_memory.local_part)
