"""Writes the event at the breakpoint as a script, and logs that and its tensors as notes of the event.

Whatever comes from the job enters the script through `ascii`, or as a name that PyTorch itself defines.
"""

import io
import keyword
import math
import os
import string
from typing import Any

import torch

from . import _debugger, _memory, _settings, _switches
from ._entry import Value
from ._forms import flatten
from ._native import Role
from ._observers import Observer, Seen
from ._tape_memory import HOST_ALIGNMENT, span_of, window

_ALIGNMENT = 512  # of a GPU's allocations, and more than a CPU's
_WIDEST_ELEMENT = 16
_TEMPLATE = os.path.join(os.path.dirname(__file__), "repro.py.in")


class _RefusalError(Exception):
    pass


def _tensors(value: Any) -> list[torch.Tensor]:
    return list(flatten(value))


def _parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    if tensor.layout is torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if _memory.local_part(tensor) is not tensor or _memory.of_tensor(tensor) is None or tensor.is_quantized:
        raise _RefusalError("one of its tensors has no plain memory")
    return [tensor]


def _saved(content: object) -> bytes:
    file = io.BytesIO()
    torch.save(content, file)
    return file.getvalue()


def _device(device: torch.device) -> str:
    return f"device or {device.type!a}"


class _Arguments:
    """Source text for an operator's arguments. Of each storage it saves the stretch that they reach."""

    def __init__(self, values: list[Any]) -> None:
        self.saved: dict[str, torch.Tensor] = {}
        self.lines: list[str] = []
        # By storage: its variable, and the byte where that starts.
        self._places: dict[int, tuple[str, int]] = {}
        sharing: dict[int, list[torch.Tensor]] = {}
        for part in (part for tensor in _tensors(values) for part in _parts(tensor) if part.numel()):
            sharing.setdefault(part.untyped_storage().data_ptr(), []).append(part)
        for address, tensors in sharing.items():
            self._save(address, tensors)

    def _save(self, address: int, tensors: list[torch.Tensor]) -> None:
        spans = list(map(span_of, tensors))
        start, stop = min(each.start for each in spans), max(each.stop for each in spans)
        padding = (address + start) % (_ALIGNMENT if tensors[0].is_cuda else HOST_ALIGNMENT)
        padding -= (padding - start) % max(each.element_size() for each in tensors)
        padding %= _ALIGNMENT
        length = padding + stop - start
        data = torch.zeros(length + -length % _WIDEST_ELEMENT, dtype=torch.uint8, device="cpu")
        data[padding:length] = window(spans[0].storage, start, stop)
        name = f"memory_{len(self._places)}"
        self.saved[name], self._places[address] = data, (name, start - padding)
        self.lines.append(f"{name} = saved[{name!a}].to({_device(tensors[0].device)}, copy=True)")

    def _tensor(self, tensor: torch.Tensor) -> str:
        shape, strides = tuple(tensor.shape), () if tensor.is_sparse else tensor.stride()
        if tensor.is_sparse:
            indices, values = map(self._tensor, _parts(tensor))
            return (
                f"torch.sparse_coo_tensor({indices}, {values}, {shape}, is_coalesced={tensor.is_coalesced()})"
            )
        if not tensor.numel():
            kind = f"dtype={tensor.dtype}, device={_device(tensor.device)}"
            return f"torch.empty_strided({shape}, {strides}, {kind})"
        address = tensor.untyped_storage().data_ptr()
        name, start = self._places[address]
        offset = (tensor.data_ptr() - address - start) // tensor.element_size()
        text = f"view({name}, {tensor.dtype}, shape={shape}, strides={strides}, offset={offset})"
        return text + ".conj()" * tensor.is_conj() + "._neg_view()" * tensor.is_neg()

    def seed(self, generator: torch.Generator, is_argument: bool) -> None:
        self.saved["generator"] = generator.get_state()
        kind = generator.device.type
        if is_argument:
            self.lines.append(f"generator = torch.Generator({kind!a}).set_state(saved['generator'])")
        else:
            self.lines.append(f"torch.{'cuda.' * (kind == 'cuda')}set_rng_state(saved['generator'])")

    def text(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.text, value))}]"
        if isinstance(value, torch.Generator):
            return "generator"
        if isinstance(value, torch.device):
            return f"torch.device({_device(value)})"
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return str(value)
        if type(value) is complex:
            return f"complex({self.text(value.real)}, {self.text(value.imag)})"
        if type(value) is float and not math.isfinite(value):
            return f"float({str(value)!a})"
        if value is None or type(value) in (bool, int, float, str):
            return ascii(value)
        raise _RefusalError(f"one of its arguments is a {type(value).__name__}")


def _switch_lines(on_gpu: bool) -> list[str]:
    now = _switches.observe()
    # An LSTM's kernel depends on whether gradients are wanted.
    lines = [f"torch.set_grad_enabled({now['grad']})", f"torch.set_num_threads({now['threads']})"]
    if now["default dtype"] != "float32":
        lines.append(f"torch.set_default_dtype({torch.get_default_dtype()})")
    if now["deterministic"][0]:
        lines.append(f"torch.use_deterministic_algorithms(True, warn_only={now['deterministic'][1]})")
    if now["flush denormal"]:
        lines.append("torch.set_flush_denormal(True)")
    if not now["mkldnn"]:
        lines.append("torch.backends.mkldnn.enabled = False")
    homes = {"cudnn.": "cudnn.", "cublas.": "cuda.matmul.allow_"} if on_gpu else {}
    for name, value in now.items():
        lines += [
            f"torch.backends.{home}{name.removeprefix(prefix)} = {value!a}"
            for prefix, home in homes.items()
            if name.startswith(prefix)
        ]
        if name.startswith("float32 " + ("cuda" if on_gpu else "mkldnn")) and value != "none":
            place = (
                name.removeprefix("float32 ")
                .replace("cuda.conv", "cudnn.conv")
                .replace("cuda.rnn", "cudnn.rnn")
            )
            lines.append(f"torch.backends.{place}.fp32_precision = {value!a}")
    return lines


def _tolerance(event: Seen, tensors: list[torch.Tensor], switches: list[str]) -> float | None:
    """Well above rounding. Random numbers and unset memory have no float64 twin."""
    operator = event.operator
    dtypes = [each.dtype for each in tensors] + [
        each for _, each in event.bound if isinstance(each, torch.dtype)
    ]
    epsilons = [torch.finfo(each).eps for each in dtypes if each.is_floating_point]
    if not epsilons or operator.is_random or operator.scratch_results:
        return None
    reduced = [2**-10 if "'tf32'" in line else 2**-7 if "'bf16'" in line else 0 for line in switches]
    multiplies = any(part in operator.name for part in ("mm", "conv", "rnn", "attention"))
    return float(f"{max(1e-3, 4 * max(epsilons + reduced * multiplies)):.1g}")


def _operator_text(function: Any) -> str:
    parts = str(function).split(".")
    if function.namespace != "aten":
        raise _RefusalError("it is not part of PyTorch, or needs other ranks")
    return "torch.ops" + "".join(
        f".{each}" if each.isidentifier() and not keyword.iskeyword(each) else f".__getattr__({each!a})"
        for each in parts
    )


def _write(event: Seen) -> list[Value]:
    if not isinstance(event.func, torch._ops.OpOverload):
        raise _RefusalError("it is no operator of PyTorch")
    if event.operator.allocates or event.operator.resizes:
        raise _RefusalError(
            "it only allocates memory, and any fault lies in the code that reads that unwritten"
        )
    operator = _operator_text(event.func)
    values = [value for _, value in event.bound]
    arguments = _Arguments(values)
    if isinstance(event.generator, torch.Generator):
        arguments.seed(event.generator, any(isinstance(each, torch.Generator) for each in values))
    named = [f"    {argument.name!a}: {arguments.text(value)}," for argument, value in event.bound]
    devices = [each.device for each in _tensors(values)] + [
        each for each in values if isinstance(each, torch.device)
    ]
    switches = _switch_lines(any(each.type == "cuda" for each in devices))
    wanted = ("python", "torch", "processor", "gpu")
    versions = {name: str(value) for name, value in _settings.observe() if name in wanted}
    with open(_TEMPLATE) as template:
        script = string.Template(template.read()).substitute(
            versions=ascii(versions),
            arguments="\n".join(f"    {line}" for line in (*arguments.lines, "return {", *named, "}")),
            operator=operator,
            written=ascii([each.name for each, _ in event.bound if each.is_written]),
            unread=ascii([each.name for each, _ in event.bound if not each.is_read]),
            tolerance=_tolerance(event, _tensors(values), switches),
            switches="\n".join(switches),
        )
    return [Value("repro.py", Role.NOTE, script), Value("inputs.pt", Role.NOTE, _saved(arguments.saved))]


class _Writer(Observer):
    def __init__(self) -> None:
        self._is_next = False
        self._chosen: int | None = None
        _debugger.on_breakpoint(lambda _: setattr(self, "_is_next", True))

    def before(self, event: Seen) -> None:
        if not self._is_next:
            return
        self._is_next = False
        try:
            event.entry.add(_write(event))
            self._chosen = event.ordinal
        except _RefusalError as refusal:
            event.entry.add([Value("refusal", Role.NOTE, str(refusal))])

    def after(self, event: Seen, result: Any) -> None:
        """The outputs are numbered as the script numbers them."""
        if event.ordinal != self._chosen:
            return
        changed = _tensors([value for argument, value in event.bound if argument.is_written])
        fresh = [each for each in _tensors(result) if not any(each is other for other in changed)]
        scratch = [result[index] for index in event.operator.scratch_results]
        outputs = {
            index: each.detach().to_dense().to("cpu", copy=True)
            for index, each in enumerate(changed + fresh)
            if not any(each is other for other in scratch)
        }
        event.entry.add([Value("recorded.pt", Role.NOTE, _saved(outputs))])


def observer() -> Observer:
    return _Writer()
