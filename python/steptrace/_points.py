"""What is written down at each point of a step, and what a replay restores there first."""

import sys
from types import FrameType
from typing import Any

import torch

from . import _core, _device, _memory, _native, _sites
from ._entry import Entry, Value, spread
from ._holder import Holder, batch_holder
from ._loops import Loop
from ._merge import Merger
from ._native import Kind, Phase, Role
from ._randomness import Randomness
from ._recorded import Recorded
from ._roots import Roots
from ._sites import Site
from ._state import State
from ._variables import Variables, find_counter

_NO_TARGETS: frozenset[str] = frozenset()


class Points:
    def __init__(self, replaying: bool) -> None:
        self.roots = Roots()
        self.randomness = Randomness()
        self.loop_code: set[int] = set()  # ids of the code objects that hold training loops
        self.micro_batch = 0
        self.has_restored = False
        self.received: list[Value] = []  # from other stages of a pipeline, for the next backward pass
        self._variables = Variables()
        self._replaying = replaying

    def _expect(self, kind: Kind, name: str) -> Recorded | None:
        return Recorded.expect(kind, name) if self._replaying else None

    def _entry(self, kind: Kind, name: str, site: Site, phase: Phase = Phase.FORWARD) -> Entry:
        return Entry(kind, name, site, phase, self.micro_batch)

    def _sync_randomness(self, recorded: Recorded | None) -> list[Value]:
        if recorded is None:
            return self.randomness.observe()
        self.randomness.restore(recorded)
        return self.randomness.observe() + recorded.notes()

    def _sync_variables(
        self,
        frame: FrameType,
        targets: frozenset[str],
        state: State,
        recorded: Recorded | None,
        deep: bool = False,
    ) -> tuple[list[Holder], list[Value]]:
        holders = self._variables.holders(frame, self.loop_code, targets, state, deep)
        if recorded is not None:
            self._variables.restore(holders, recorded, deep)
        values, generators, roots = self._variables.observe(holders, state, deep)
        if deep:
            _, tracked_generators, tracked_roots = state.observe_tracked()
            generators, roots = tracked_generators | generators, roots + tracked_roots
        for root in roots:
            self.roots.add(root)
        if generators or deep:
            self.randomness.adopt(generators, complete=deep)
        return holders, values

    def origin(self, values: list[Value]) -> None:
        """`values` were observed when torch was imported, which is now in a replay."""
        recorded = self._expect(Kind.ORIGIN, "")
        Entry(Kind.ORIGIN).add(values if recorded is None else self._sync_randomness(recorded)).commit()

    def snapshot(self, frame: FrameType, name: str, targets: frozenset[str] = _NO_TARGETS) -> None:
        """Takes or restores a snapshot if one is due. A warm-up's steps are looked at as closely in any
        case, to learn what changes."""
        wanted = _native.wanted() & _native.WANT_SNAPSHOT
        recorded = self._expect(Kind.SNAPSHOT, name) if wanted else None
        if not wanted or (self._replaying and recorded is None):
            if _native.step() <= _native.WARM_UP_STEPS:
                self._sync_variables(frame, targets, State(self.roots), None, deep=True)
            return
        self.has_restored = self._replaying
        entry = self._entry(Kind.SNAPSHOT, name, _sites.site_of(frame))
        _, variables = self._sync_variables(frame, targets, State(self.roots), recorded, deep=True)
        state = State(self.roots)  # the variables may have led to more models
        if recorded is not None:
            state.restore(recorded)
            self.randomness.restore(recorded)
        values = state.observe()
        entry.add(values + state.observe_passing() + self.randomness.observe() + variables).commit()
        if not self._replaying:
            tensors = (each.content for each in spread(values) if isinstance(each.content, torch.Tensor))
            _device.lend_to_snapshot(map(_memory.local_part, tensors))

    def top(self, frame: FrameType, loop: Loop, is_boundary: bool) -> None:
        recorded = self._expect(Kind.TOP, loop.name)
        holders, values = self._sync_variables(frame, loop.targets, State(self.roots), recorded)
        values += self._sync_randomness(recorded) + (find_counter(holders) if is_boundary else [])
        is_users = _sites.is_user_file(frame.f_code.co_filename)
        site = _sites.site_at(frame.f_code.co_filename, loop.lines[0]) if is_users else _sites.site_of(frame)
        self._entry(Kind.TOP, loop.name, site).add(values).commit()

    def call(self, name: str, arguments: dict[str, Any], with_variables: bool) -> None:
        """In a replay, leaves the recorded arguments in `arguments`."""
        frame = sys._getframe(1)  # its own would be a cycle, and keep the job's tensors alive
        recorded = self._expect(Kind.CALL, name)
        state = State(self.roots)
        values = self._sync_variables(frame, _NO_TARGETS, state, recorded)[1] if with_variables else []
        holder = batch_holder("input", arguments)
        if recorded is not None:
            holder.restore(recorded, Merger(recorded))
            state.restore_settings(recorded)
        values += _core.encode_whole(holder, Role.INPUT) + state.observe_settings()
        self._entry(Kind.CALL, name, _sites.site_of(frame)).add(
            values + self._sync_randomness(recorded)
        ).commit()

    def fetch(self, batch: Any, error: Exception | None, spare: Any) -> tuple[Any, Exception | None]:
        """Takes what a data loader gave or raised, and returns what the job is to get instead.

        `spare` is an earlier batch, which lends its types when the loader gave none.
        """
        site = _sites.site_of(sys._getframe())
        recorded = self._expect(Kind.FETCH, "")
        members = {"batch": batch if error is None else spare}
        holder = batch_holder("loader", members)
        if recorded is not None and recorded.flags & _native.EXHAUSTED:
            error = error if isinstance(error, StopIteration) else StopIteration()
        elif recorded is not None and recorded.read_tree(holder.name) is not None:
            holder.restore(recorded, Merger(recorded))
            error = None
        values = _core.encode_whole(holder, Role.INPUT) if error is None else []
        entry = self._entry(Kind.FETCH, "", site, Phase.DATA).add(values + self._sync_randomness(recorded))
        if error is None or isinstance(error, StopIteration):
            entry.commit(0 if error is None else _native.EXHAUSTED)
        else:
            entry.commit(_native.FAILED, error)
        return members["batch"], error

    def backward(self, losses: list[Any], micro_batch: int) -> None:
        """What a stage received is checked here as a result, since unlike a batch it is not restored."""
        self._expect(Kind.BACKWARD, "")
        values = [
            Value(f"loss[{index}]" if index else "loss", Role.LOSS, each) for index, each in enumerate(losses)
        ]
        received, self.received = self.received, []
        entry = Entry(Kind.BACKWARD, "", _sites.site_of(sys._getframe()), Phase.FORWARD, micro_batch)
        entry.add_digests(values + received + self.randomness.observe()).commit()

    def update(self) -> None:
        self._expect(Kind.UPDATE, "")
        state = State(self.roots)
        entry = Entry(
            Kind.UPDATE, "", _sites.site_of(sys._getframe()), Phase.UPDATE, max(0, self.micro_batch - 1)
        )
        entry.add_digests([*state.observe(), *self.randomness.observe(), state.observe_lengths()]).commit()
        self.micro_batch = 0
