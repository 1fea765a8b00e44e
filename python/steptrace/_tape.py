"""Writes down each operator of a step whole, so that PyTorch alone can run it again."""

import os
import threading
from collections.abc import Iterator
from typing import Any

import torch

from . import _admission, _memory, _native, _operands, _operators, _randomness, _switches
from ._forms import flatten
from ._native import Role
from ._observers import Observer, Seen
from ._tape_codec import NotTapeableError, encode
from ._tape_memory import Span, emit, span_of

_LARGE = 1 << 20
_ORIGINS = {"collective": "received", "dataset": "start", "start-up": "start"}
_PICK_ROWS = ("aten.index", "aten.index_select")


def _parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The strided tensors that hold its bytes."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or tensor.is_quantized:
        raise NotTapeableError(type(tensor).__name__)
    if tensor.layout is torch.sparse_coo:
        return [*_parts(tensor._indices()), *_parts(tensor._values())]
    if tensor.device.type not in ("cpu", "cuda") or _memory.local_part(tensor) is not tensor:
        raise NotTapeableError(str(tensor.layout))
    try:
        span = span_of(tensor)
        is_sound = span.stop <= span.storage.nbytes() and (span.storage.data_ptr() or not span.stop)
    except RuntimeError:  # a wrapper of torch.func, or a lazy zero
        is_sound = False
    if not is_sound or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()):
        raise NotTapeableError("its bytes cannot be read")
    return [tensor]


def _spans(value: Any) -> Iterator[Span]:
    for tensor in flatten(value):
        try:
            yield from map(span_of, _parts(tensor))
        except NotTapeableError:
            continue


def _form(tensor: torch.Tensor) -> dict[str, Any]:
    return {
        "dtype": _memory.dtype_name(tensor.dtype).decode(),
        "shape": tensor.shape,
        "strides": tensor.stride(),
    }


def _describe(tensor: torch.Tensor) -> dict[str, Any]:
    parts = _parts(tensor)
    if tensor.layout is torch.sparse_coo:
        return {
            "sparse": list(map(_describe, parts)),
            "shape": tensor.shape,
            "coalesced": tensor.is_coalesced(),
        }
    span = span_of(tensor)
    node = {"storage": span.account.declare(span.storage), "offset": tensor.storage_offset(), **_form(tensor)}
    return node | {
        name: True for name, is_set in (("conj", tensor.is_conj()), ("neg", tensor.is_neg())) if is_set
    }


def _describe_form(tensor: torch.Tensor) -> dict[str, Any]:
    """For an operator that looks only at the shape."""
    if tensor.layout is not torch.strided:
        return _describe(tensor)
    return {"storage": 0, "device": str(tensor.device), **_form(tensor)}


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and _memory.extent(tensor.shape, tensor.stride()) == tensor.numel()


def _is_tapeable(value: Any) -> bool:
    try:
        encode(value, _parts)
    except NotTapeableError:
        return False
    return True


def _why_not_run(event: Seen) -> str | None:
    name = event.operator.name
    if event.is_exchange:
        return "collective"
    if event.func is None or event.operator.is_opaque:
        return "native" if name.startswith("deepspeed.") else "compiled"
    if not _admission.is_tensor_operator(event.func) or not _is_tapeable([value for _, value in event.bound]):
        return "unsupported"
    source = event.args[0] if name in (*_PICK_ROWS, "aten.lift_fresh") else None
    if source is not None and source.is_cpu and not source.requires_grad:
        # A data set in memory stays out, but for the rows that the step uses.
        return "dataset" if sum(span.account.lacks(span) for span in _spans(source)) > _LARGE else None
    return None


class Taper(Observer):
    def __init__(self) -> None:
        self._step = int(os.environ["STEPTRACE_TAPE"])
        self._kept = set(os.environ.get("STEPTRACE_TAPE_KEEP", "").split(","))
        self._is_lean = self._step == 0 and "STEPTRACE_TAPE_LEAN" in os.environ
        self._lock = threading.RLock()  # autograd has a thread for each device
        self._switches: dict[str, Any] = {}
        self._generators: dict[int, tuple[int, bytes]] = {}  # each one's number and state on the tape
        self._open: dict[int, tuple[str | None, int]] = {}  # why it is not run, and the size that it grows

    def _keeps(self, event: Seen) -> bool:
        return not self._kept.isdisjoint(("all", str(event.ordinal)))

    def _is_starting_up(self) -> bool:
        """Step 0 begins with the script, which may build a whole data set before its first snapshot."""
        return self._is_lean and bool(_native.wanted() & _native.WANT_SNAPSHOT)

    def before(self, event: Seen) -> None:
        if event.step != self._step:
            return
        with self._lock:
            why = "start-up" if self._is_starting_up() else _why_not_run(event)
            if why:
                self._begin_data(event, why)
            else:
                self._call(event)
            size = event.args[0].untyped_storage().nbytes() if event.operator.resizes else 0
            self._open[event.ordinal] = why, size

    def after(self, event: Seen, result: Any) -> None:
        if event.ordinal not in self._open:
            return
        with self._lock:
            why, size = self._open.pop(event.ordinal)
            if why:
                self._end_data(event, why, result)
            else:
                self._end_call(event, result, size)

    def failed(self, event: Seen, error: BaseException) -> None:
        if event.ordinal not in self._open:
            return
        with self._lock:
            why, _ = self._open.pop(event.ordinal)
            if why == "dataset":  # it has changed nothing, and needs all of its source to fail again
                self._call(event)
            emit("done", event=event.ordinal, outputs=[], raised=True)

    def _note_generator(self, generator: Any) -> int:
        identity, state = _randomness.identity(generator), _randomness.state_of(generator)
        number, known = self._generators.get(identity, (len(self._generators), b""))
        if state != known:
            self._generators[identity] = number, state
            is_default = identity == _randomness.identity(_operands.default_generator(generator.device))
            content = _memory.of_bytes(state, b"state")
            emit("generator", content, generator=number, device=str(generator.device), default=is_default)
        return number

    def _provide(self, event: Seen) -> None:
        read: list[Span] = []
        overwritten: list[Span] = []
        for argument, value in event.bound:
            for tensor in flatten(value):
                if argument.is_written and not argument.is_read and event.operator.name != "aten.lift_fresh":
                    (overwritten if _is_dense(tensor) else read).extend(_spans(tensor))
                elif argument.is_read or argument.is_written:
                    read.extend(_spans(tensor))
        is_singled_out = str(event.ordinal) in self._kept
        for span in read:
            if is_singled_out:
                span.account.store(span, "kept")
            else:
                span.account.provide(span)
        sources = {span.account for span in read}
        for span in overwritten:
            if span.stop - span.start == span.storage.nbytes() and span.account not in sources:
                span.renew()  # so that a runner need not hold the old contents until now
            span.account.check_edges(span)

    def _call(self, event: Seen) -> None:
        switches = _switches.observe() | {"fill": _native.fill()}
        if changed := {name: value for name, value in switches.items() if self._switches.get(name) != value}:
            emit("switches", **changed)
        self._switches = switches
        self._provide(event)
        nodes = {
            argument.name: encode(
                value,
                _describe if argument.is_read or argument.is_written else _describe_form,
                self._note_generator,
            )
            for argument, value in event.bound
        }
        args = [nodes.pop(argument.name) for argument, _ in event.bound[: len(event.args)]]
        draws = {} if event.generator is None else {"draws": self._note_generator(event.generator)}
        emit("call", event=event.ordinal, op=str(event.func), args=args, kwargs=nodes, **draws)

    def _end_call(self, event: Seen, result: Any, size: int) -> None:
        if event.generator is not None:
            identity = _randomness.identity(event.generator)
            self._generators[identity] = self._generators[identity][0], _randomness.state_of(event.generator)
        outputs = [tensor for _, _, tensor in _operators.outputs(event.bound, result)]
        # A runner may lack a custom operator, and then needs what it wrote.
        stores = self._keeps(event) or event.operator.name.partition(".")[0] not in _admission.OWN
        for span in _spans(outputs):
            if account := vars(span.storage).get("_steptrace_account"):
                account.follow_growth(span.storage)
            if event.operator.allocates or event.operator.resizes:
                span.account.note_written(Span(span.storage, size, span.storage.nbytes()))
                span.account.provide(span)
            elif stores:
                span.account.store(span, "result", event=event.ordinal)
            else:
                span.account.note_written(span)
        nodes = [_describe(each) if _is_tapeable(each) else None for each in outputs]
        emit("done", event=event.ordinal, outputs=nodes, **({"kept": self._keeps(event)} if stores else {}))

    def _begin_data(self, event: Seen, why: str) -> None:
        """What it reads is checked as far as the tape has it anyway."""
        operands = []
        for argument, value in event.bound:
            for item, tensor in _operators.tensors_in(value) if argument.is_read else ():
                spans = list(_spans(tensor))
                wanted = self._keeps(event) and why != "dataset"
                if spans and (wanted or not any(span.account.lacks(span) for span in spans)):
                    for span in spans:
                        span.account.provide(span)
                    operands.append([argument.label.decode(), Role.READ, item, _describe(tensor)])
        for span in _spans([value for argument, value in event.bound if argument.is_written]):
            span.account.check_edges(span)
        emit("data", event=event.ordinal, op=event.operator.name, why=why, operands=operands)

    def _end_data(self, event: Seen, why: str, result: Any) -> None:
        """What it wrote is stored only once something reads it, unless it is asked for."""
        operands = []
        is_large = event.operator.name == "aten.lift_fresh"
        for label, item, tensor in _operators.outputs(event.bound, result):
            spans = list(_spans(tensor))
            for span in spans:
                span.account.forget(span, _ORIGINS.get(why, "effect"))
            if spans and self._keeps(event) and not event.is_exchange and not is_large:
                for span in spans:
                    span.account.provide(span)
                operands.append([label.decode(), Role.WRITE, item, _describe(tensor)])
        emit("done", event=event.ordinal, outputs=[], operands=operands)


def observer() -> Observer:
    return Taper()
