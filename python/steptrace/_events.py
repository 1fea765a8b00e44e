"""Logs every operator with digests of what it read and wrote, through a dispatch mode."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import _collectives, _forms, _memory, _native, _operators, _randomness
from ._arrivals import Arrivals, Exchange
from ._entry import Entry
from ._guard import guarded
from ._host import HostWatch
from ._native import Kind, Phase, Role
from ._operators import Argument, Operator
from ._places import Places
from ._points import Points
from ._sites import Site

Bound = list[tuple[Argument, Any]]
_SENT = Argument("sent", b"sent", True, False)


class _Pending:
    def __init__(self, entry: Entry, site: Site, generator: Any, size: int) -> None:
        self.entry = entry
        self.site = site
        self.size = size  # in bytes, of the storage that the operator may grow
        self.generator = generator
        self.state = b"" if generator is None else _randomness.state_of(generator)


class Events(TorchDispatchMode):
    """It stays on top of the job's own modes, so that an event's outputs are what the job goes on with."""

    supports_higher_order_operators = True

    def __init__(
        self, points: Points, phase: Callable[[], Phase], module_call: CodeType, replaying: bool
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.muted = False
        self.host: HostWatch | None = None
        self._points = points
        self.places = Places(points, phase, module_call)
        self._replaying = replaying
        self._scratch: set[int] = set()
        self._arrivals = Arrivals()
        Entry.on_use = self._arrivals.note_use

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would silently run eagerly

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
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented  # the subclass runs first, and its local operators come back here
        operator = None if self.muted else _operators.describe(func)
        if operator is None or operator.name == "_c10d_functional.wait_tensor":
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
            if pending := self._before(operator, operator.bind(args, kwargs)):
                pending.entry.commit(_native.FAILED, error)
            raise

    def _run(
        self, operator: Operator, bound: Bound, run: Callable[[], Any], kind: Kind = Kind.OPERATOR
    ) -> Any:
        pending = self._before(operator, bound, kind)
        result = _attempt(pending, run)
        if pending is not None:
            self._after(pending, operator, bound, result if kind is Kind.OPERATOR else None)
        return result

    def _run_exchange(self, operator: Operator, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
        """For any operator that may call a collective."""
        namespace, _, name = operator.name.partition(".")
        form = _forms.FORMS.get(name) if namespace == "c10d" else None
        call = form and _forms.Call(form, [each.name for each in operator.arguments], args)
        bound = [(_SENT, call.sent())] if call else operator.bind(args, kwargs)
        pending = self._before(operator, bound)
        own = _collectives.own
        outer = own.event, own.tickets
        own.event, own.tickets = pending.entry if pending else None, []
        try:
            result, tickets = _attempt(pending, run), own.tickets
        finally:
            own.event, own.tickets = outer
        if pending is not None and (call or (tickets and namespace == "_c10d_functional")):
            self._defer(pending, operator, tickets, call.received() if call else list(_forms.flatten(result)))
        elif pending is not None:
            self._after(pending, operator, bound, result)
        return result

    @guarded
    def _defer(self, pending: _Pending, operator: Operator, tickets: list[int], received: list[Any]) -> None:
        pending.entry.commit()
        self._arrivals.expect(
            Exchange(operator.name, pending.site, self.places.moment(), tickets, received, _native.step())
        )

    def end_step(self) -> None:
        self._arrivals.end_step()

    def on_line(self, frame: FrameType | None, report: bool) -> None:
        if self.host is not None:
            self.host.on_line(frame)
        if report:
            self.places.report_line(frame)

    def _add(self, entry: Entry, label: bytes, role: Role, value: Any, flags: int = 0) -> None:
        for item, tensor in _operators.tensors_in(value):
            memory = _memory.of_tensor(tensor)
            if memory is not None and memory.storage not in self._scratch:
                entry.add_operand(label, role, memory, item, flags)

    @guarded
    def _before(self, operator: Operator, bound: Bound, kind: Kind = Kind.OPERATOR) -> _Pending:
        if self.host is not None:
            self.host.check()
        if self._arrivals.expected:
            self._arrivals.note_uses(_forms.flatten([value for _, value in bound]))
        site = self.places.site()
        entry = Entry(kind, operator.name, site, *self.places.moment(), _operators.scalars_of(bound))
        for argument, value in bound:
            if argument.is_read:
                self._add(entry, argument.label, Role.READ, value, _native.IN_PLACE * argument.is_written)
        entry.start()
        size = bound[0][1].untyped_storage().nbytes() if operator.resizes else 0
        return _Pending(entry, site, _generator_of(bound) if operator.is_random else None, size)

    @guarded
    def _after(self, pending: _Pending, operator: Operator, bound: Bound, result: Any) -> None:
        entry = pending.entry
        allocates = operator.allocates or (
            operator.resizes and result.untyped_storage().nbytes() > pending.size
        )
        if allocates and not self._fill(result, pending.size):
            entry.commit(_native.UNWRITTEN)
            return
        written = {id(value) for argument, value in bound if argument.is_written}
        for argument, value in bound:
            if argument.is_written:
                self._add(entry, argument.label, Role.WRITE, value)
        results = result if isinstance(result, tuple) else (result,)
        for index, value in enumerate(results):
            if index in operator.scratch_results and isinstance(value, torch.Tensor):
                self._scratch.add(_memory.storages.number(value.untyped_storage()))
            elif id(value) not in written:
                self._add(entry, b"result %d" % index if len(results) > 1 else b"result", Role.WRITE, value)
        self._add_draw(pending)
        is_host_read = isinstance(result, bool | int | float | complex)
        entry.commit(
            _native.UNWRITTEN * allocates
            | _native.HOST_READ * is_host_read
            | _native.UNOBSERVED * operator.is_opaque
        )

    def _fill(self, fresh: torch.Tensor, start: int) -> bool:
        """Leftovers in fresh memory would make equal replays differ. False if they stay."""
        fills = torch._C._get_deterministic_fill_uninitialized_memory()
        wish = _native.fill()
        if wish < 0 and fills and torch.are_deterministic_algorithms_enabled():
            return True
        if self._replaying and _memory.local_part(fresh) is fresh:
            with contextlib.suppress(RuntimeError):
                space = torch.empty(0, dtype=torch.uint8, device=fresh.device).set_(fresh.untyped_storage())
                space[start:].fill_(max(0, wish))
                return True
        return False

    def _add_draw(self, pending: _Pending) -> None:
        """A generator that advanced counts as read and written, so randomness is followed like data."""
        generator = pending.generator
        state = b"" if generator is None else _randomness.state_of(generator)
        if state == pending.state:
            return
        name = _native.encode(self._points.randomness.name_of(generator))
        for role, each in ((Role.READ, pending.state), (Role.WRITE, state)):
            pending.entry.add_operand(
                name, role, _randomness.memory_of(generator, each), -1, _native.GENERATOR
            )
        if self.host is not None:
            self.host.forget_changes()


def _attempt(pending: _Pending | None, run: Callable[[], Any]) -> Any:
    try:
        return run()
    except Exception as error:
        if pending is not None:
            pending.entry.commit(_native.FAILED, error)
        raise


def _generator_of(bound: Bound) -> Any:
    named = {argument.name: value for argument, value in bound}
    if named.get("generator") is not None:
        return named["generator"]
    devices = (tensor.device for value in named.values() for _, tensor in _operators.tensors_in(value))
    device = named.get("device") or next(devices, torch.device("cpu"))
    if device.type == "cuda" and torch.cuda.is_initialized():
        return torch.cuda.default_generators[
            torch.cuda.current_device() if device.index is None else device.index
        ]
    return torch.default_generator
