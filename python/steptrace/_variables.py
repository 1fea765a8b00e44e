"""The loop's variables: locals and globals on the stack, and the plain attributes of modules."""

from collections.abc import Iterator
from functools import partial
from types import FrameType
from typing import Any

from . import _deepspeed, _frames, _loops, _native, _objects, _sites
from ._encode import Encoder, History, Keep
from ._entry import Value
from ._holder import Holder
from ._merge import Merger
from ._native import Role
from ._recorded import Recorded
from ._state import State

_COUNTERS = ("global_step", "iter_num", "iteration", "step", "it")
_ENGINE_INTERNALS = _objects.MODULE_INTERNALS | _deepspeed.SCRATCH


def _scopes(frame: FrameType, loop_code: set[int], targets: frozenset[str]) -> Iterator[Holder]:
    """Innermost first. `targets` are those of the first frame's loop."""
    seen: set[str] = set()
    for outer in _sites.stack(frame):
        code = outer.f_code
        is_users = _sites.is_user_file(code.co_filename)
        if not is_users and id(code) not in loop_code:
            continue
        home = outer.f_globals
        batch = targets if outer is frame else frozenset()
        if code.co_name != "<module>" and code.co_qualname not in seen:
            seen.add(code.co_qualname)
            yield Holder(
                code.co_qualname, _frames.read_locals(outer), partial(_frames.write_local, outer), batch
            )
            batch = frozenset()
        name = str(home.get("__name__"))
        if (is_users or code.co_name == "<module>") and name not in seen:
            seen.add(name)
            yield Holder(name, _objects.without_dunders(home), home.__setitem__, batch)


class Variables:
    def __init__(self) -> None:
        self._history = History()
        self._user_modules: dict[str, dict[str, Any]] = {}

    def holders(
        self, frame: FrameType, loop_code: set[int], targets: frozenset[str], state: State, deep: bool
    ) -> list[Holder]:
        holders = list(_scopes(frame, loop_code, targets))
        if deep and _native.step() == 0:
            self._expect_counters_to_vary(frame, holders)
        if deep:
            if _native.step() <= _native.WARM_UP_STEPS or not self._user_modules:
                self._user_modules = _sites.user_modules()
            named = {holder.name for holder in holders}
            holders += [
                Holder(name, _objects.without_dunders(home), home.__setitem__)
                for name, home in self._user_modules.items()
                if name not in named
            ]
            engines = {id(engine) for _, engine in state.engines}
            for name, module in state.modules:
                left_out = _ENGINE_INTERNALS if id(module) in engines else _objects.MODULE_INTERNALS
                own = {key: each for key, each in vars(module).items() if key not in left_out}
                holders.append(Holder(f"{name}.__dict__", own, vars(module).__setitem__))
        return holders

    def _expect_counters_to_vary(self, frame: FrameType, holders: list[Holder]) -> None:
        """A resumed job starts them elsewhere than a replay without its checkpoint does."""
        names = set(_COUNTERS)
        for outer in _sites.stack(frame):
            if _sites.is_user_file(outer.f_code.co_filename):
                names.update(*(loop.targets for loop in _loops.around(outer.f_code, outer.f_lineno or 0)))
        for holder in holders:
            for name in names:
                if type(holder.members.get(name)) is int:
                    self._history.child(holder.name).child(name).has_varied(holder.members[name], True)

    def observe(self, holders: list[Holder], state: State, deep: bool) -> Encoder:
        late = _native.step() >= _native.WARM_UP_STEPS
        encoder = Encoder(Role.VARIABLE, deep=deep, late=late, is_known=state.holds)
        for holder in holders:
            holder.observe(encoder, self._history.child(holder.name), Keep.CHANGES)
        return encoder

    def restore(self, holders: list[Holder], recorded: Recorded, deep: bool) -> None:
        merger = Merger(recorded, deep)
        for holder in holders:
            holder.restore(recorded, merger)


def find_counter(holders: list[Holder]) -> list[Value]:
    """The job's own count of its steps, which differs from ours after a resume."""
    scopes = [holder.members for holder in holders]
    trainer = scopes[0].get("self") if scopes else None
    if _objects.sort_of(trainer) is _objects.Sort.OBJECT:
        own = _objects.members(trainer)
        scopes = [_objects.members(own.get("state")), own, *scopes]
    for name in _COUNTERS:
        for scope in scopes:
            if type(scope.get(name)) is int:
                return [Value(name, Role.COUNTER, str(scope[name]))]
    return []
