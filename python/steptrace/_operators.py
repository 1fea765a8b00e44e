"""What an operator reads and writes, from its schema and from what the schema leaves unsaid."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

_RANDOM_FILLS = (
    "bernoulli",
    "cauchy",
    "exponential",
    "geometric",
    "log_normal",
    "normal",
    "random",
    "uniform",
)
_OVERWRITE_SELF = {
    "copy_",
    "fill_",
    "zero_",
    "_foreach_copy_",
    "_foreach_zero_",
    *(f"{n}_" for n in _RANDOM_FILLS),
}
_ALLOCATE = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_RESIZE = {"resize_", "resize_as_"}
_COMPUTE_NOTHING = {
    "_unsafe_view",
    "unsafe_split",
    "unsafe_split_with_sizes",
    "record_stream",
    "is_same_size",
}
_UPDATE_STATISTICS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}
# Results that are workspace or have padding, and so differ between equal runs.
_SCRATCH_RESULTS = {
    "mkldnn_rnn_layer": (3,),
    "_ctc_loss": (1,),
    "_cudnn_rnn": (3,),
    "cudnn_batch_norm": (3,),
    "_flash_attention_forward": (2, 3, 4),
    "_scaled_dot_product_flash_attention": (6, 7, 8),
    "_efficient_attention_forward": (1, 2, 3),
    "_scaled_dot_product_efficient_attention": (1, 2, 3),
    "_cudnn_attention_forward": (6, 7, 8),
    "_scaled_dot_product_cudnn_attention": (6, 7, 8),
}
_MOST_OPERANDS = 64
_SCALARS = frozenset((type(None), bool, int, float, str))
_LISTS = (list, tuple)


class Argument(NamedTuple):
    name: str
    label: bytes
    is_read: bool
    is_written: bool


Bound = list[tuple[Argument, Any]]


class Operator(NamedTuple):
    name: str
    arguments: tuple[Argument, ...]
    is_view: bool
    allocates: bool
    is_random: bool
    scratch_results: tuple[int, ...] = ()
    is_opaque: bool = False  # it runs operators that are not seen
    resizes: bool = False

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bound:
        if not kwargs:
            return list(zip(self.arguments, args, strict=False))
        named = [(each, kwargs[each.name]) for each in self.arguments[len(args) :] if each.name in kwargs]
        return [*zip(self.arguments, args, strict=False), *named]


def _argument(operator: str, schema: Any) -> Argument:
    is_written = schema.alias_info is not None and schema.alias_info.is_write
    only_shape = operator.endswith("_like") or operator.startswith("new_")
    ignored = schema.is_out or (schema.name == "self" and (only_shape or operator in _OVERWRITE_SELF))
    if operator == "lift_fresh":  # wraps data from outside, as torch.tensor does
        ignored, is_written = True, True
    is_written |= operator in _UPDATE_STATISTICS and schema.name in ("running_mean", "running_var")
    return Argument(schema.name, schema.name.encode(), not ignored, is_written)


@cache
def describe(function: Any) -> Operator | None:
    """None for what is not about tensors at all."""
    if isinstance(function, torch._ops.HigherOrderOperator):
        arguments = tuple(
            Argument(f"{index}", b"argument %d" % index, True, False) for index in range(_MOST_OPERANDS)
        )
        return Operator(f"higher_order.{function.name()}", arguments, False, False, False, is_opaque=True)
    schema = getattr(function, "_schema", None)
    if schema is None or function.namespace in ("profiler", "prim"):
        return None
    name = schema.name.partition("::")[2]
    is_view = (function.is_view and name != "lift_fresh") or torch.Tag.inplace_view in function.tags
    return Operator(
        f"{function.namespace}.{name}",
        tuple(_argument(name, each) for each in schema.arguments),
        (is_view and name not in _RESIZE) or name in _COMPUTE_NOTHING,
        name in _ALLOCATE,
        torch.Tag.nondeterministic_seeded in function.tags,
        _SCRATCH_RESULTS.get(name, ()),
        resizes=name in _RESIZE,
    )


@cache
def describe_kernel(name: str, parameters: tuple[str, ...], count: int) -> Operator:
    """A pointer that is not named as Inductor names them may be both read and written."""
    names = (*parameters, *(f"argument {index}" for index in range(len(parameters), count)))
    arguments = tuple(
        Argument(
            each,
            each.encode(),
            not each.startswith(("out_ptr", "ws_ptr")),
            not each.startswith(("in_ptr", "ws_ptr")),
        )
        for each in names
    )
    return Operator(name, arguments, False, False, False)


def tensors_in(value: Any) -> Sequence[tuple[int, torch.Tensor]]:
    """With each one's place in its list, or -1."""
    if type(value) in _SCALARS:  # quicker than asking Tensor's metaclass
        return ()
    if isinstance(value, _LISTS):
        return [
            (index, each)
            for index, each in enumerate(value)
            if type(each) is not int and isinstance(each, torch.Tensor)
        ]
    return ((-1, value),) if isinstance(value, torch.Tensor) else ()


def outputs(bound: Bound, result: Any) -> list[tuple[bytes, int, torch.Tensor]]:
    """All that an event wrote, with each tensor's label and its place in its list."""
    written = [(argument.label, value) for argument, value in bound if argument.is_written]
    known = {id(value) for _, value in written} if written else ()
    results = result if isinstance(result, tuple) else (result,)
    for index, value in enumerate(results):
        if id(value) not in known:
            written.append((b"result %d" % index if len(results) > 1 else b"result", value))
    return [(label, item, tensor) for label, value in written for item, tensor in tensors_in(value)]


def _plain(value: object) -> str:
    """Other objects print their addresses, which differ between runs."""
    known = (complex, torch.dtype, torch.device, torch.layout, torch.memory_format)
    return str(value) if isinstance(value, known) else type(value).__name__


_dump = json.JSONEncoder(default=_plain, check_circular=False).encode


def scalars_of(bound: Bound) -> str:
    scalars = {
        argument.name: value
        for argument, value in bound
        if value is not None and argument.name != "generator" and not tensors_in(value)
    }
    return _dump(scalars) if scalars else ""
