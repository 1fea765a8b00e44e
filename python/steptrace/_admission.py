"""Which operators a tape may call: those that compute on tensors, and can name nothing else."""

import re
from functools import cache
from typing import Any

import torch

# The namespaces that need PyTorch alone, with the module that registers each.
OWN = {"aten": "torch", "fsdp": "torch.distributed.fsdp"}
_PLAIN_TYPES = {"Tensor", "int", "SymInt", "float", "bool", "number", "complex", "Device", "Generator"}
# PyTorch's own arguments whose text chooses an algorithm or is a message. Any other text could be a path.
_CHOICES = {
    *("UPLO", "activation", "api_name", "approximate", "assert_msg", "driver", "equation", "indexing"),
    *("interpolation", "mode", "norm", "ord", "p", "pad_mode", "padding", "padding_side", "reduce"),
    *("rounding_mode", "side"),
}
_NOT_COMPUTATION = re.compile(r"_?backward|set_data|retains?_grad|requires_grad_|_test_.*|_foobar|_cufft_.*")
# They lay a tensor over memory without asking where that ends.
_UNCHECKED = re.compile(r"_reshape_alias.*|_nested_view_from_.*|_sparse_.*_unsafe")


def _is_plain(kind: Any, takes_text: bool) -> bool:
    if isinstance(kind, torch.ListType | torch.OptionalType):
        return _is_plain(kind.getElementType(), takes_text)
    return str(kind) in _PLAIN_TYPES or (takes_text and str(kind) == "str")


@cache
def is_tensor_operator(function: Any) -> bool:
    """TorchScript's built-ins share the namespace aten, but the dispatcher does not know them."""
    if not isinstance(function, torch._ops.OpOverload) or not torch._C._dispatch_has_kernel(function.name()):
        return False
    schema, is_own = function._schema, function.namespace == "aten"
    return (
        all(_is_plain(each.type, is_own and each.name in _CHOICES) for each in schema.arguments)
        and all(_is_plain(each.type, False) for each in schema.returns)
        and any("Tensor" in str(each.type) for each in (*schema.arguments, *schema.returns))
        and not any(each.fullmatch(schema.name.partition("::")[2]) for each in (_NOT_COMPUTATION, _UNCHECKED))
    )


def find(name: str) -> Any:
    """The overload that is called as in "aten.add.Tensor", or None. Attributes are not followed."""
    namespace, operator, overload = name.split(".")
    schemas = torch._C._jit_get_schemas_for_operator(f"{namespace}::{operator}")
    if not any((each.overload_name or "default") == overload for each in schemas):
        return None
    return getattr(getattr(getattr(torch.ops, namespace), operator), overload)


def namespaces() -> set[str]:
    return {name.partition("::")[0] for name in torch._C._dispatch_get_all_op_names()}
