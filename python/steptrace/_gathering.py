"""A replay of all ranks that keeps what they receive, so that each can later run alone."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from . import _memory, _native
from ._exchanges import Exchange, Exchanges, add_tensors
from ._forms import Call, spell, work_of
from ._guard import guarded
from ._native import Role

_BULK_BYTES = 4096
_ALIKE_ON_ALL = ("all_reduce", "all_gather", "broadcast")


class Gathering(Exchanges):
    def run(self, exchange: Exchange, communicate: Callable[[], Any]) -> Any:
        call = exchange.call
        if call.group.size() == 1:
            return communicate()
        self._log_call(exchange)
        finish = partial(self._log_result, exchange, bool(self._can_be_rebuilt(exchange)))
        try:
            result = communicate()
        except RuntimeError as error:
            finish(error)
            raise
        self._when_finished(exchange, work_of(result), finish)
        return result

    @guarded
    def _can_be_rebuilt(self, exchange: Exchange) -> bool:
        """Buffers are kept all the same, so that DDP needs no other rank's files."""
        is_gathering = exchange.is_followed and exchange.call.form.name == "all_gather"
        return is_gathering and self._rebuilder.match(exchange.call, exchange.phase) is not None

    def _is_passed_over(self, exchange: Exchange, received: list[torch.Tensor]) -> bool:
        """What a warm-up computes is overwritten by the jump. Sizes, indices and flags steer it, though."""
        jumps = os.environ["STEPTRACE_JUMP"] == "1" and self._instructions.start > _native.WARM_UP_STEPS
        is_bulk = any(each.is_floating_point() and each.nbytes > _BULK_BYTES for each in received)
        return jumps and is_bulk and not exchange.is_followed and self._rank.is_training()

    def _is_keeper(self, call: Call) -> bool:
        """One member keeps what all receive. In a step that may not end, that one may not get to it."""
        if self._instructions.keeper >= 0:
            return self._instructions.keeper == self._instructions.rank
        if "STEPTRACE_PULSE" in os.environ and _native.step() == int(os.environ["STEPTRACE_LAST_STEP"]):
            return True
        first = int(call.form.name == "broadcast" and call.peer == 0)
        return call.form.name not in _ALIKE_ON_ALL or call.group.rank() == first

    @guarded
    def _log_result(self, exchange: Exchange, is_rebuilt: bool, error: Exception | None) -> None:
        call = exchange.call
        if call.sample is not None and call.sample.is_cuda and error is None:
            torch.cuda.current_stream(call.sample.device).synchronize()
        members = spell(dist.get_process_group_ranks(call.group)) if is_rebuilt else ""
        entry = exchange.entry(exchange.result_key, members)
        received = call.received()
        if error is None and not self._is_passed_over(exchange, received):
            add_tensors(entry, Role.WRITE, received, 0 if is_rebuilt else _native.STORE)
            if not is_rebuilt and self._is_keeper(call):
                _keep(received)
        exchange.commit(entry, _native.ARRIVAL | _native.FAILED * (error is not None), error)


def _keep(tensors: list[torch.Tensor]) -> None:
    for memory in filter(None, map(_memory.of_tensor, tensors)):
        if not _native.keep(*memory.pack()):
            raise OSError("cannot keep a payload: set TMPDIR to a directory with room for them")
