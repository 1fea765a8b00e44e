"""Logs every operator with digests of what it read and wrote, through a dispatch mode."""

from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import _collectives, _core, _forms, _native, _observers, _operands, _operators, _randomness
from ._arrivals import Arrival, Arrivals
from ._entry import Entry
from ._guard import guarded, hide_from_compiler
from ._host import HostWatch
from ._native import Kind, Phase
from ._observers import Seen
from ._operators import Argument, Bound, Operator
from ._places import Places
from ._points import Points
from ._sites import Site

# They pass a collective's result on, which may not have arrived, without looking at it.
_HANDLE_RESULTS = {"_c10d_functional.wait_tensor", "_c10d_functional._wrap_tensor_autograd"}
_NUMBERS = (bool, int, float, complex)
_SENT = Argument("sent", b"sent", True, False)
_RECEIVED = Argument("received", b"received", False, True)


class _Pending:
    def __init__(self, entry: Entry, site: Site, generator: Any, size: int) -> None:
        self.entry = entry
        self.site = site
        self.size = size  # in bytes, of the storage that the operator may grow
        self.generator = generator
        self.seen: Seen | None = None
        self.state = b"" if generator is None else _randomness.state_of(generator)


class Events(TorchDispatchMode):
    """It stays on top of the job's own modes, so that an event's outputs are what the job goes on with."""

    supports_higher_order_operators = True

    def __init__(
        self, points: Points, phase: Callable[[], Phase], module_call: CodeType, replaying: bool
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        hide_from_compiler(Events.__torch_dispatch__, callees_too=True)
        self.muted = False
        self.host: HostWatch | None = None
        self._points = points
        self.places = Places(points, phase, module_call)
        self._replaying = replaying
        self._operands = _operands.Operands()
        self._observers = _observers.wanted()
        self._arrivals = Arrivals()
        _core.lend(on_use=self._arrivals.note_use)  # told of the tensors at points

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would silently run eagerly

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it is hidden from it above, which costs nothing at each operator and imports nothing

    def install(self) -> None:
        torch._C._push_on_torch_dispatch_stack(self)

    def lift(self) -> bool:
        """Takes it off the stack, if it is there."""
        count = torch._C._len_torch_dispatch_stack()
        if count == 0 or torch._C._get_dispatch_stack_at(count - 1) is not self:
            return False
        torch._C._pop_torch_dispatch_stack(None)
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if types and any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented  # the subclass runs first, and its local operators come back here
        operator = None if self.muted else _operators.describe(func)
        if operator is None or operator.name in _HANDLE_RESULTS:
            return func(*args, **kwargs)
        if operator.is_view:
            return self._run_view(operator, func, args, kwargs)
        run = partial(func, *args, **kwargs)
        if (
            operator.name == "aten.copy_"
            and self._arrivals.expected
            and self._arrivals.is_delivery(*args[:2])
        ):
            return run()
        if operator.name.startswith("aten."):
            return self._run(operator, operator.bind(args, kwargs), run)
        return self._run_exchange(operator, args, kwargs, run)

    def run_kernel(
        self, name: str, parameters: Sequence[str], args: Sequence[Any], run: Callable[[], Any]
    ) -> Any:
        """For generated code, which is given its outputs."""
        operator = _operators.describe_kernel(name, tuple(parameters), len(args))
        return run() if self.muted else self._run(operator, operator.bind(tuple(args), {}), run, Kind.KERNEL)

    def _run_view(self, operator: Operator, func: Any, args: Any, kwargs: Any) -> Any:
        self.places.note_view()
        try:
            return func(*args, **kwargs)
        except Exception as error:
            pending = self._before(operator, operator.bind(args, kwargs), partial(func, *args, **kwargs))
            self._fail(pending, error)
            raise

    def _run(
        self, operator: Operator, bound: Bound, run: Callable[[], Any], kind: Kind = Kind.OPERATOR
    ) -> Any:
        pending = self._before(operator, bound, run if kind is Kind.OPERATOR else None, kind)
        result = self._attempt(pending, run)
        if pending is not None:
            self._after(pending, operator, bound, result if kind is Kind.OPERATOR else None)
        return result

    def _run_exchange(self, operator: Operator, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
        """For any operator that may call a collective."""
        namespace, _, name = operator.name.partition(".")
        form = _forms.FORMS.get(name) if namespace == "c10d" else None
        call = form and _forms.Call(form, [each.name for each in operator.arguments], args)
        bound = [(_SENT, call.sent()), (_RECEIVED, call.received())] if call else operator.bind(args, kwargs)
        pending = self._before(operator, bound, run)
        own = _collectives.own
        outer = own.event, own.tickets
        own.event, own.tickets = pending.entry if pending else None, []
        try:
            result, tickets = self._attempt(pending, run), own.tickets
        finally:
            own.event, own.tickets = outer
        if pending is not None and (call or (tickets and namespace == "_c10d_functional")):
            self._defer(pending, operator, tickets, call.received() if call else list(_forms.flatten(result)))
        elif pending is not None:
            self._after(pending, operator, bound, result)
        return result

    def _attempt(self, pending: _Pending | None, run: Callable[[], Any]) -> Any:
        try:
            return run()
        except Exception as error:
            self._fail(pending, error)
            raise

    def _fail(self, pending: _Pending | None, error: Exception) -> None:
        if pending is not None:
            if pending.seen is not None:
                for each in self._observers:
                    guarded(each.failed)(pending.seen, error)
            pending.entry.commit(_native.FAILED, error)

    def _commit(self, pending: _Pending, result: Any, flags: int = 0) -> None:
        if pending.seen is not None:
            for each in self._observers:
                each.after(pending.seen, result)
        pending.entry.commit(flags)

    @guarded
    def _defer(self, pending: _Pending, operator: Operator, tickets: list[int], received: list[Any]) -> None:
        self._commit(pending, received)
        self._arrivals.expect(
            Arrival(operator.name, pending.site, self.places.moment(), tickets, received, _native.step())
        )

    def end_step(self) -> None:
        self._arrivals.end_step()

    def on_line(self, frame: FrameType | None, report: bool) -> None:
        if self.host is not None:
            self.host.on_line(frame)
        if report:
            self.places.report_line(frame)

    @guarded
    def _before(self, operator: Operator, bound: Bound, call: Any, kind: Kind = Kind.OPERATOR) -> _Pending:
        """`call` is the operator with its arguments, as a partial, or None for a kernel."""
        if self.host is not None:
            self.host.check()
        own = [pair for pair in bound if pair[0] is not _RECEIVED]  # that is the event of its arrival
        if self._arrivals.expected:
            self._arrivals.note_uses(_forms.flatten([value for _, value in own]))
        site = self.places.site()
        entry = Entry(kind, operator.name, site, *self.places.moment(), _operators.scalars_of(own))
        self._operands.add_reads(entry, own)
        size = bound[0][1].untyped_storage().nbytes() if operator.resizes else 0
        pending = _Pending(entry, site, _operands.generator_of(bound) if operator.is_random else None, size)
        if self._observers and entry.handle:
            func, args, kwargs = (None, (), {}) if call is None else (call.func, call.args, call.keywords)
            ordinal, step = _native.ordinal(entry.handle), _native.step()
            is_exchange = "c10d" in operator.name.partition(".")[0]
            pending.seen = Seen(
                ordinal, step, operator, bound, func, args, kwargs, entry, pending.generator, is_exchange
            )
            for each in self._observers:
                each.before(pending.seen)
        entry.start()
        return pending

    @guarded
    def _after(self, pending: _Pending, operator: Operator, bound: Bound, result: Any) -> None:
        allocates = operator.allocates or (
            operator.resizes and result.untyped_storage().nbytes() > pending.size
        )
        if allocates and not self._fill(result, pending.size):
            self._commit(pending, result, _native.UNWRITTEN)
            return
        self._operands.add_writes(pending.entry, operator, bound, result)
        if pending.generator is not None:
            self._add_draw(pending)
        is_host_read = isinstance(result, _NUMBERS)
        flags = _native.UNWRITTEN * allocates | _native.HOST_READ * is_host_read
        self._commit(pending, result, flags | _native.UNOBSERVED * operator.is_opaque)

    def _fill(self, fresh: torch.Tensor, start: int) -> bool:
        wish = _native.fill()
        return _operands.is_filled_by_torch(wish) or (self._replaying and _operands.fill(fresh, start, wish))

    def _add_draw(self, pending: _Pending) -> None:
        generator = pending.generator
        state = _randomness.state_of(generator)
        if state == pending.state:
            return
        name = self._points.randomness.name_of(generator)
        _operands.add_draw(pending.entry, name, generator, pending.state, state)
        if self.host is not None:
            self.host.forget_changes()
