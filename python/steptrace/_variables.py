"""The loop's variables: locals and globals on the stack, and the plain attributes of modules."""

from types import FrameType
from typing import Any

from . import _core, _deepspeed, _loops, _native, _objects, _sites
from ._entry import Value
from ._holder import Holder
from ._merge import Merger
from ._native import Role
from ._recorded import Recorded
from ._state import State

_COUNTERS = ("global_step", "iter_num", "iteration", "step", "it")
_ENGINE_INTERNALS = _objects.MODULE_INTERNALS | _deepspeed.SCRATCH


class Variables:
    def __init__(self) -> None:
        self._history = _core.History()
        self._user_modules: dict[str, dict[str, Any]] = {}

    def holders(
        self, frame: FrameType, loop_code: set[int], targets: frozenset[str], state: State, deep: bool
    ) -> list[Holder]:
        holders = _core.scopes(frame, loop_code, targets)
        if deep and _native.step() == 0:
            self._expect_counters_to_vary(frame, holders)
        if deep:
            if _native.step() <= _native.WARM_UP_STEPS or not self._user_modules:
                self._user_modules = _sites.user_modules()
            named = {holder.name for holder in holders}
            holders += [
                Holder(name, _core.without_dunders(home), home.__setitem__)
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
                    self._history.expect_to_vary(holder.name, name, holder.members[name])

    def observe(self, holders: list[Holder], state: State, deep: bool) -> "_core._Found":
        late = _native.step() >= _native.WARM_UP_STEPS
        return _core.encode_changes(holders, Role.VARIABLE, self._history, state.holds, deep, late)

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
