"""A named group of Python values that is saved and restored as one tree."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from ._encode import Encoder, History, Keep
from ._entry import Value
from ._merge import Merger
from ._native import Role
from ._recorded import Recorded

_dump = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Holder(NamedTuple):
    name: str
    members: dict[str, Any]
    write: Callable[[str, Any], None]
    batch: frozenset[str] = frozenset()  # members that are a step's data, such as a loop's targets

    def observe(self, encoder: Encoder, history: History, keep: Keep) -> None:
        patch, rest = {}, self.members
        if self.batch:
            rest = rest.copy()
            data = {name: rest.pop(name) for name in filter(self.batch.__contains__, self.members)}
            patch = encoder.members(data, History(), self.name, Keep.ALL)
        if rest:
            patch |= encoder.members(rest, history, self.name, keep)
        if patch:
            try:
                encoder.values.append(Value(self.name, encoder.role, _dump(patch)))
            except ValueError:  # an integer too long to print
                return

    def observe_whole(self, role: Role, is_state: bool = True) -> list[Value]:
        encoder = Encoder(role, is_state=is_state)
        self.observe(encoder, History(), Keep.ALL)
        return encoder.values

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
