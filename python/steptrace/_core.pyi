"""The loops that run in every step, written in C in python/core."""

import weakref
from collections.abc import Callable, Container, Iterable
from types import FrameType
from typing import Any, Self, TypeAlias, TypeVar

from torch.nn import Module

from ._entry import Value
from ._holder import Holder
from ._native import Kind, Phase, Role
from ._sites import Site

_T = TypeVar("_T")
# The values, the generators by their paths, and the modules and schedulers that were come across.
_Found: TypeAlias = tuple[list[Value], dict[str, Any], list[object]]

def lend(**loans: object) -> None:
    """Hands in what ST_LOANS in core.h lists."""

class Entry:
    """An entry on its way into the log. It keeps what it is given alive."""

    @property
    def handle(self) -> int | None: ...
    def __new__(
        cls,
        kind: Kind,
        name: str = "",
        site: Site = ...,
        phase: Phase = ...,
        micro_batch: int = 0,
        detail: str = "",
    ) -> Self: ...
    def add(self, values: Iterable[Value], /) -> Self: ...
    def add_digests(self, values: Iterable[Value], /) -> Self:
        """Only text and generators keep their bytes."""

    def queue(
        self, name: bytes, role: Role, operand: object, item: int, flags: int, left_out: Container[int], /
    ) -> None:
        """Takes a tensor or a Memory, unless the number of its storage is in `left_out`."""

    def send(self) -> None:
        """Tensors on the host that were queued are digested now."""

    def start(self) -> None: ...
    def commit(self, flags: int = 0, error: BaseException | None = None, /) -> None: ...

class History:
    """What the variables of some holders have held so far."""

    def expect_to_vary(self, holder: str, member: str, value: int, /) -> None: ...

def encode_whole(holder: Holder, role: Role, /) -> list[Value]:
    """Its tensors, and then its tree. They are a batch if `role` is INPUT, and else state."""

def encode_tracked(holder: Holder, role: Role, /) -> _Found:
    """State without its strings."""

def encode_changes(
    holders: list[Holder],
    role: Role,
    history: History,
    is_known: Callable[[Any], bool],
    deep: bool,
    late: bool,
    /,
) -> _Found:
    """Variables. st_encoder in encoder.h explains the last three."""

def without_dunders(mapping: Any, /) -> dict[str, Any]: ...
def attributes(value: object, /) -> dict[str, Any]:
    """Those in its __dict__, without dunders, and a function's closure."""

def read_locals(frame: FrameType, /) -> dict[str, Any]:
    """A copy, which leaves none behind in the frame."""

def scopes(frame: FrameType, loop_code: set[int], targets: frozenset[str], /) -> list[Holder]:
    """The locals and globals of the user's frames and of the training loops', innermost first.

    `loop_code` holds ids of code objects, and `targets` are those of the first frame's loop.
    """

def user_site(frame: FrameType | None, /) -> Site | None:
    """Of the innermost frame in the user's own code."""

def positions(frame: FrameType, /) -> dict[int, tuple[int, int]]:
    """For the id of each frame from this one outwards, its code's id and its line."""

def torch_state(generator: Any, /) -> bytes: ...
def observe_generators(named: dict[str, Any], role: Role, last: dict[str, object], /) -> list[Value]:
    """It keeps in `last` what it needs to tell that a state is as it was."""

def survey(
    references: list[weakref.ref[Module]], models: list[tuple[str, Any]], optimizers: list[tuple[str, Any]], /
) -> tuple[bytes, bytes, list[Module], list[Any]] | None:
    """The shape, the identity, the modules and the tensors; or None if a module is gone.

    The tensors are the modules' parameters, then their buffers, then the optimizers' parameters. The shape
    changes with any key or child of a module, and the identity when another object takes a tensor's place.
    """

def switched_off(names: list[str], values: list[Any], are_modules: bool, /) -> tuple[str, ...]:
    """The names of the modules that are in eval mode, or of the tensors that are frozen."""

def own_objects(modules: Iterable[Module], /) -> list[tuple[int, str, Any]]:
    """The attributes that are neither torch's, numbers, strings nor tuples, each with its module's place."""

def alive(references: dict[str, weakref.ref[_T]], /) -> list[tuple[str, _T]]: ...
def outline(value: object, /) -> tuple[bytes | None, list[Any]]:
    """Bytes that are equal while its encoding is, or None if it holds objects; and its tensors."""

# As in include/steptrace.h.
def step() -> int: ...
def wanted() -> int: ...
def progress() -> None: ...
def await_snapshot(stream: int, /) -> None: ...
