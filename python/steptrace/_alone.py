"""Answers the collectives of a rank that runs without its peers."""

import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from . import _native, _sites, _stand_ins
from ._entry import Entry
from ._exchanges import Exchange, Exchanges, add_tensors
from ._guard import guarded
from ._native import Kind, Role
from ._rebuild import MissingShardError
from ._recorded import Recorded

# The words by which replay/alone_result.c knows why the rank stopped.
NEEDS_PEERS, IS_CUT_OFF, DEPARTS = "needs peers", "is cut off", "departs"


def stop(word: str, reason: str) -> NoReturn:
    Entry(Kind.ALONE, word, _sites.site_of(sys._getframe()), detail=reason).commit()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(0)


def _finished_work(tensors: list[torch.Tensor]) -> Any:
    """DDP takes the reduced gradients from the work's future, which the fake backend leaves empty."""
    future: torch.futures.Future[list[torch.Tensor]] = torch.futures.Future()
    future.set_result(tensors)
    return torch._C._distributed_c10d._create_work_from_future(future)


def _spell(exchange: Exchange) -> str:
    return f"{exchange.call.form.name} at {exchange.site.file}:{exchange.site.line}"


def _never_finish(exchange: Exchange, _: Exception | None) -> None:
    stop(IS_CUT_OFF, f"it waits for {exchange.call.form.name}, which never finished in the gathered replay")


def _fail(exchange: Exchange, message: str, _: Exception | None) -> None:
    reason = f"its {exchange.call.form.name} failed in the gathered replay, and so it does here"
    Entry(Kind.ALONE, IS_CUT_OFF, exchange.site, detail=reason).commit()
    raise RuntimeError(message.removeprefix("RuntimeError: "))


class Alone(Exchanges):
    def run(self, exchange: Exchange, communicate: Callable[[], Any]) -> Any:
        call = exchange.call
        ending = self._answer(exchange)
        if call.sample is not None and call.sample.is_cuda:  # a finished work orders no other stream
            torch.cuda.current_stream(call.sample.device).synchronize()
        work = _finished_work(call.outputs())
        if ending is not None:
            self._when_finished(exchange, work, ending)
        return call.result_with(work)

    def start_batch(self, start: Callable[[], None]) -> None:
        super().start_batch(lambda: None)

    def end_batch(self, end: Callable[[], Any]) -> Any:
        return super().end_batch(lambda: _finished_work([]))

    @guarded
    def _answer(self, exchange: Exchange) -> Callable[[Exception | None], None] | None:
        """Writes what is received. For a call that did not succeed, returns what is to happen at its end."""
        try:
            if exchange.call.group.size() == 1:
                _stand_ins.answer(exchange.call, exchange.phase)
            elif self._instructions.mode == "gathered":
                return self._answer_as_gathered(exchange)
            elif not (exchange.is_followed and self._rebuild(exchange)):
                self._answer_with_stand_in(exchange)
        except MissingShardError as error:
            stop(NEEDS_PEERS, str(error))
        return None

    def _rebuild(self, exchange: Exchange) -> bool:
        pieces = self._rebuilder.match(exchange.call, exchange.phase)
        if pieces is not None:
            self._rebuilder.deliver(exchange.call, pieces, dist.get_process_group_ranks(exchange.call.group))
        return pieces is not None

    def _answer_as_gathered(self, exchange: Exchange) -> Callable[[Exception | None], None] | None:
        self._log_call(exchange)
        result = Recorded.look_up(Kind.EXCHANGE, exchange.result_key)
        if result is None and Recorded.look_up(Kind.EXCHANGE, exchange.key) is not None:
            return partial(_never_finish, exchange)
        if result is None and exchange.is_followed:
            stop(DEPARTS, f"the gathered replay made no such {exchange.call.form.name} there")
        if result is not None and "error" in result.values:
            return partial(_fail, exchange, (result.read_bytes("error") or b"").decode())
        if result is None or not result.values:
            self._stand_in(exchange)
        else:
            self._deliver(exchange, result)
        return None

    def _deliver(self, exchange: Exchange, result: Recorded) -> None:
        received = {str(index): each for index, each in enumerate(exchange.call.received())}
        if len(received) != len(result.values):
            stop(DEPARTS, f"its {exchange.call.form.name} has other outputs than in the gathered replay")
        if all(each.flags & _native.STORE for each in result.values.values()):
            if not all(result.overwrite(name, each) for name, each in received.items()):
                stop(NEEDS_PEERS, f"the gathered result does not fit the outputs of {_spell(exchange)}")
            return
        pieces = self._rebuilder.pieces(exchange.call)
        if pieces is None:
            stop(DEPARTS, "it gathers other tensors than the parameters that the gathered replay did")
        self._rebuilder.deliver(exchange.call, pieces, dist.get_process_group_ranks(exchange.call.group))
        if not all(result.matches(name, each) for name, each in received.items()):
            stop(NEEDS_PEERS, f"the other ranks' snapshots do not give the result of {_spell(exchange)}")

    def _answer_with_stand_in(self, exchange: Exchange) -> None:
        if _stand_ins.is_beyond_guessing(exchange.call):
            stop(NEEDS_PEERS, f"nothing can stand in for the result of {_spell(exchange)}")
        self._stand_in(exchange)
        if exchange.is_followed and exchange.call.received():
            entry = exchange.entry(exchange.result_key)
            add_tensors(entry, Role.WRITE, exchange.call.received())
            exchange.commit(entry, _native.ARRIVAL | _native.STAND_IN)

    def _stand_in(self, exchange: Exchange) -> None:
        """Before the restore, a shard's padding may hold anything, so it is not handed round as weights."""
        call = exchange.call
        if exchange.is_followed or not self._rebuilder.imitate(call, self._instructions.start):
            _stand_ins.answer(call, exchange.phase)
