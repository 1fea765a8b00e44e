"""`simulated_ranks.py RANKS FAULT CULPRIT`, under `steptrace record`, logs a job that hangs in step 7.

No data moves. The ranks' calls are played out until all block, and then a process for each rank logs its own.
The job has two pipeline stages, and tensor-parallel groups of four.
"""

import ctypes
import os
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from steptrace import _native
from steptrace._native import Kind

FAULTY_STEP, STEPS, WIDTH, EVALUATION_PERIOD = 7, 10, 4, 4
Members = tuple[int, ...]


class Call(NamedTuple):
    name: str
    line: int
    members: Members
    elements: int = 64
    dtype: bytes = b"float32"
    peer: int = -1

    def channel(self, rank: int) -> tuple[object, ...]:
        ends = (rank, self.peer) if self.name == "send" else (self.peer, rank)
        return (id(self.members), ends if self.peer >= 0 else ())


UPDATE, STOP = Call("update", 0, ()), Call("stop", 0, ())


class Layout:
    def __init__(self, ranks: int) -> None:
        self.world, self.half = tuple(range(ranks)), ranks // 2
        self.tensor = [self.world[start : start + WIDTH] for start in range(0, ranks, WIDTH)]
        stages = self.world[: self.half], self.world[self.half :]
        self.data = {
            rank: group
            for stage in stages
            for i in range(WIDTH)
            if (group := stage[i::WIDTH])
            for rank in group
        }

    def step(self, rank: int, step: int, fault: str) -> Iterator[Call]:
        is_first, tensor = rank < self.half, self.tensor[rank // WIDTH]
        if fault in ("stuck", "dead", "exit"):
            yield STOP
        if not is_first:
            yield Call("recv", 10, self.world, peer=rank - self.half)
        if fault != "skip":
            yield Call("all_gather", 11, tensor, 32)
        if fault == "extra":
            yield Call("broadcast", 12, tensor)
        if is_first:
            yield Call("send", 13, self.world, peer=rank + self.half)
        if fault == "send":
            yield Call("send", 14, self.world, peer=(rank + 1) % len(self.world))
        size, dtype = 65 if fault == "size" else 64, b"int32" if fault == "dtype" else b"float32"
        yield Call("all_reduce", 15, tensor, size, dtype)
        sums = [Call("all_reduce", 16, self.data[rank]), Call("all_reduce", 17, self.world, 1)]
        yield from sums[:: -1 if fault == "cycle" else 1]
        if step % EVALUATION_PERIOD == 3 and fault != "evaluation":
            yield Call("all_gather", 18, self.world, 2)
        yield UPDATE


def play(programs: list[deque[Call]]) -> list[list[Call]]:
    """The calls that each rank gets to make. Its program keeps the one in which it blocks."""
    made: list[list[Call]] = [[] for _ in programs]
    waiting: dict[object, list[int]] = defaultdict(list)
    ready = deque(range(len(programs)))
    while ready:
        rank = ready.popleft()
        if not programs[rank] or (call := programs[rank][0]) is STOP:
            continue
        made[rank].append(call)
        met = waiting[rank if call is UPDATE else call.channel(rank)]
        met.append(rank)
        kinds = {
            (each.peer >= 0 or each.name, each.elements, each.dtype) for each in (programs[r][0] for r in met)
        }
        if len(met) == (2 if call.peer >= 0 else len(call.members) or 1) and len(kinds) == 1:
            for each in met:
                programs[each].popleft()
            ready.extend(met)
            met.clear()
    return made


def site(kind: int, name: str = "", line: int = 0) -> _native.SiteStruct:
    size = ctypes.sizeof(_native.SiteStruct)
    return _native.SiteStruct(size, kind, line=line, name=name.encode(), file=b"train.py", code=name.encode())


def issue(call: Call, rank: int, groups: dict[int, int]) -> int:
    members = call.members
    if id(members) not in groups:
        stride = members[1] - members[0] if len(members) > 1 else 0
        listed = f"{members[0]}-{members[-1]}" if stride == 1 else ",".join(map(str, members))
        name = f"{members[0]}+{stride}x{len(members)}"
        groups[id(members)] = _native.group(name.encode(), members.index(rank), len(members), listed.encode())
    direction = {"send": _native.TO_PEER, "recv": _native.FROM_PEER}.get(call.name, _native.WITH_ALL)
    size = ctypes.sizeof(_native.CollectiveStruct)
    described = _native.CollectiveStruct(
        size, direction, groups[id(members)], call.peer, 0, call.elements, call.dtype
    )
    return int(_native.issue(site(0, call.name, call.line), described, None))


def log_rank(rank: int, calls: list[Call], blocks: bool, error: str | None) -> None:
    os.environ["RANK"] = str(rank)
    _native.attach((ctypes.c_char_p * 2)(b"false"), b"/")
    groups: dict[int, int] = {}
    for index, call in enumerate(calls):
        if call is UPDATE:
            _native.commit(_native.begin(site(Kind.UPDATE)), 0, None)
            continue
        ticket = issue(call, rank, groups)
        if not blocks or index < len(calls) - 1:
            _native.complete(ticket, None, None)
    if blocks and error:
        _native.commit(_native.begin(site(Kind.FAILURE, "DistBackendError")), 0, error.encode())
    if error is not None:
        _native.commit(_native.begin(site(Kind.EXIT)), 0, None)


def main() -> None:
    ranks, fault, culprit = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    layout = Layout(ranks)
    faults = defaultdict(str, {(culprit, FAULTY_STEP): fault})
    programs = [
        deque(call for step in range(STEPS) for call in layout.step(rank, step, faults[rank, step]))
        for rank in range(ranks)
    ]
    made = play(programs)
    error = "DistBackendError: " + ("connection closed" if fault == "dead" else "the collective timed out")
    for rank in sorted(range(ranks), key=lambda rank: (rank == culprit) != (fault == "dead")):
        blocks = bool(programs[rank]) and programs[rank][0] is not STOP
        is_silent = rank == culprit and fault in ("stuck", "dead")
        if os.fork() == 0:
            log_rank(rank, made[rank], blocks, None if is_silent else error)
            os._exit(0)
        os.wait()
    sys.exit(any(programs))


if __name__ == "__main__":
    main()
