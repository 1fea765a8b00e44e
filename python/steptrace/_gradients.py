"""Each step's gradient norm, for reports. A replay neither logs nor compares it."""

from itertools import filterfalse
from typing import Any

import torch

from . import _in_flight, _native
from ._entry import Entry, values_of
from ._guard import guarded
from ._native import Kind, Phase, Role


class Gradients:
    """Prefers a norm that the job has computed anyway. The library reads it without waiting for a GPU."""

    def __init__(self, replaying: bool) -> None:
        self._replaying = replaying
        self._known_in = -1  # the last step in which the job computed one

    def _log(self, source: str, tensors: list[torch.Tensor]) -> None:
        if self._replaying or not tensors or not _native.wanted():
            return
        values = values_of(["gradient"] * len(tensors), Role.GRADIENT, tensors, 0)
        Entry(Kind.GRADIENTS, source, phase=Phase.UPDATE).add(values).commit()

    @guarded
    def note_clipping(self, norm: object) -> None:
        if type(norm) is torch.Tensor:  # a DTensor would need a collective to be whole
            self._known_in = _native.step()
            self._log("clip_grad_norm_", [norm])

    @guarded
    def note_engine(self, engine: Any) -> None:
        """After its update. One that is skipped leaves the norm of the step before."""
        norm = getattr(engine.optimizer, "_global_grad_norm", None)
        if norm is not None and not getattr(engine.optimizer, "overflow", False):
            self._log(
                "DeepSpeed", [norm if torch.is_tensor(norm) else torch.tensor(float(norm), device="cpu")]
            )

    @guarded
    def measure(self, optimizer: Any) -> None:
        if not self._replaying and self._known_in != _native.step():
            groups = getattr(optimizer, "param_groups", ())
            held = [found for group in groups for each in group["params"] if (found := each.grad) is not None]
            self._log("", list(filterfalse(_in_flight.holds, held)) if _in_flight.pending else held)
