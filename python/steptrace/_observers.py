"""Code that looks at each event, in a replayed job or in the runner of a tape."""

import importlib
import os
from dataclasses import dataclass
from typing import Any

from . import _native
from ._entry import Entry
from ._operators import Bound, Operator


@dataclass
class Seen:
    ordinal: int
    step: int
    operator: Operator
    bound: Bound
    func: Any  # None for a generated kernel, and for what the runner applies as data
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    entry: Entry  # not committed yet
    generator: Any = None  # that the operator may draw from
    is_exchange: bool = False  # it calls a collective, so what it writes may still be in flight


class Observer:
    """Its methods run unseen by dispatch modes."""

    def before(self, event: Seen) -> None:
        pass

    def after(self, event: Seen, result: Any) -> None:
        pass

    def failed(self, event: Seen, error: BaseException) -> None:
        pass


def _measures_rounding() -> bool:
    return _native.mode() == _native.REPLAY and os.environ.get("STEPTRACE_ROUNDING") == "1"


def prepare() -> None:
    """Call it before any code of the user's can have replaced a kernel."""
    if _measures_rounding():
        importlib.import_module("steptrace._referee").start()


def wanted() -> list[Observer]:
    """Those of the adapter's own modules that the command has named."""
    names = os.environ.get("STEPTRACE_HOOK", "") if _native.mode() == _native.REPLAY else ""
    names += ",_rounding" * _measures_rounding()
    return [importlib.import_module(f"steptrace.{name}").observer() for name in names.split(",") if name]
