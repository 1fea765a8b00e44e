"""Which bytes a tape can produce by itself, and storing those that it cannot."""

import itertools
import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from . import _device, _memory, _native
from ._entry import Entry, add_operand
from ._native import Kind, Role

PIECE = 4 << 20  # bounds what is digested again when a part is written, and what a runner holds twice
HOST_ALIGNMENT = 64
_ids = itertools.count(1)


def emit(name: str, content: _memory.Memory | None = None, /, **detail: Any) -> None:
    entry = Entry(Kind.TAPE, name, detail=json.dumps(detail, separators=(",", ":")))
    if content is not None:
        add_operand(entry, b"", Role.NOTE, content._replace(storage=0), -1, _native.STORE)
    entry.commit()


def window(storage: Any, start: int, stop: int) -> torch.Tensor:
    space = torch.empty(0, dtype=torch.uint8, device=storage.device)
    return space.set_(storage, start, (stop - start,), (1,))


def _bytes_of(storage: Any, start: int, stop: int) -> _memory.Memory:
    memory = _memory.of_tensor(window(storage, start, stop))
    assert memory is not None
    return memory._replace(dtype=b"bytes", offset=0)


def _digest(storage: Any, start: int, stop: int) -> int:
    memory = _bytes_of(storage, start, stop)
    return int(_native.digest(memory.address, stop - start, memory.flags, _device.stream()))


def _cut(start: int, stop: int) -> Iterator[tuple[int, int]]:
    return ((at, min(at + PIECE, stop)) for at in range(start, stop, PIECE))


class Piece(NamedTuple):
    start: int
    stop: int
    digest: int | None  # of what a run of the tape has there; None if it has nothing
    why: str = ""  # it has nothing


class Span(NamedTuple):
    """The bytes from a tensor's first element to its last."""

    storage: Any
    start: int
    stop: int

    @property
    def account(self) -> "Account":
        """Kept on the storage's Python object, and begun anew once the job has moved or resized it."""
        found: Account | None = vars(self.storage).get("_steptrace_account")
        place = self.storage.data_ptr(), self.storage.nbytes()
        return found if found is not None and found.place == place else self.renew()

    def renew(self) -> "Account":
        account = self.storage._steptrace_account = Account(self.storage)
        return account


def span_of(tensor: torch.Tensor) -> Span:
    start = int(tensor.storage_offset()) * tensor.element_size()
    length = _memory.extent(tensor.shape, tensor.stride()) * tensor.element_size()
    return (
        Span(tensor.untyped_storage(), start, start + length)
        if length
        else Span(tensor.untyped_storage(), 0, 0)
    )


class Account:
    """One storage of the tape. It holds no reference to the job's, whose life it must not lengthen."""

    def __init__(self, storage: Any) -> None:
        self.id = next(_ids)
        self.place = storage.data_ptr(), storage.nbytes()
        self._declared = -1
        self._pieces = [Piece(0, storage.nbytes(), None, "start")]  # in order, and without gaps

    def follow_growth(self, storage: Any) -> None:
        """After an operator that the runner repeats."""
        size = self.place[1]
        if storage.nbytes() >= size:
            self.place = storage.data_ptr(), storage.nbytes()
        if storage.nbytes() > size:
            self._pieces.append(Piece(size, storage.nbytes(), None, "start"))

    def declare(self, storage: Any) -> int:
        address, size = self.place
        if self._declared != size:
            self._declared = size
            shift = address % HOST_ALIGNMENT if storage.device.type == "cpu" else 0
            number = _memory.storages.number(storage)
            emit(
                "storage",
                storage=self.id,
                size=size,
                device=str(storage.device),
                misaligned=shift,
                number=number,
            )
        return self.id

    def _overlap(self, span: Span) -> slice:
        if span.start == span.stop:
            return slice(0, 0)
        first = bisect_right(self._pieces, span.start, key=lambda piece: piece.stop)
        return slice(first, bisect_left(self._pieces, span.stop, key=lambda piece: piece.start))

    def lacks(self, span: Span) -> int:
        unknown = (each for each in self._pieces[self._overlap(span)] if each.digest is None)
        return sum(min(each.stop, span.stop) - max(each.start, span.start) for each in unknown)

    def _check(self, storage: Any, index: int) -> None:
        start, stop, digest, _ = self._pieces[index]
        if digest is not None and digest != _digest(storage, start, stop):
            self._pieces[index] = Piece(start, stop, None, "changed")

    def check_edges(self, span: Span) -> None:
        """Before a write: what it leaves of a piece is digested again afterwards, and so trusted."""
        overlap = self._overlap(span)
        for index in {overlap.start, overlap.stop - 1} if overlap.stop > overlap.start else ():
            if self._pieces[index].start < span.start or self._pieces[index].stop > span.stop:
                self._check(span.storage, index)

    def _replace(self, span: Span, pieces: list[Piece]) -> None:
        def rest(of: Piece, start: int, stop: int) -> list[Piece]:
            if start >= stop:
                return []
            return [
                Piece(start, stop, None if of.digest is None else _digest(span.storage, start, stop), of.why)
            ]

        overlap = self._overlap(span)
        if old := self._pieces[overlap]:
            before, after = rest(old[0], old[0].start, span.start), rest(old[-1], span.stop, old[-1].stop)
            self._pieces[overlap] = before + pieces + after

    def note_written(self, span: Span) -> None:
        cuts = _cut(span.start, span.stop)
        self._replace(span, [Piece(start, stop, _digest(span.storage, start, stop)) for start, stop in cuts])

    def forget(self, span: Span, why: str) -> None:
        self._replace(span, [Piece(span.start, span.stop, None, why)])

    def store(self, span: Span, why: str, **detail: Any) -> None:
        for start, stop in _cut(span.start, span.stop):
            content = _bytes_of(span.storage, start, stop)
            emit("load", content, storage=self.declare(span.storage), at=start, why=why, **detail)
        self.note_written(span)

    def provide(self, span: Span) -> None:
        """Sees to it that a run of the tape has what the job has there now."""
        overlap = self._overlap(span)
        for index in range(overlap.start, overlap.stop):
            self._check(span.storage, index)
        for start, stop, digest, why in self._pieces[overlap]:
            if digest is None:
                self.store(Span(span.storage, max(start, span.start), min(stop, span.stop)), why)
