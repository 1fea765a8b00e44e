"""`open` reads a trace or a pack. The rest is for training loops that steptrace cannot see into.

Most jobs need none of that. Outside `steptrace record` and `steptrace replay`, those calls do nothing.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import os

    from ._rank import Rank
    from .reader import Run

__all__ = ["inputs", "open", "step", "track"]

_current: Rank | None = None


def open(path: str | os.PathLike[str]) -> Run:
    """A trace or a pack, whose steps, events and tensors can then be read."""
    from .reader import Run

    return Run(path)


def track(**state: object) -> None:
    """Names state that no module or optimizer holds: tensors, generators, or containers of them.

    It is digested after every step, saved in snapshots, and restored in place.
    """
    if _current is not None:
        _current.track(state)


def inputs(*values: Any) -> Any:
    """Records a step's inputs and returns them, or in a replay the recorded ones.

    One value is returned as it is, and several as a tuple.
    """
    if _current is not None:
        values = _current.take_inputs(values)
    return values[0] if len(values) == 1 else values


def step() -> None:
    """Ends the present step. Call it right after the update; optimizers then no longer set the count."""
    if _current is not None:
        _current.end_step_explicitly()
