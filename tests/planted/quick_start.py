"""Halves the time that PyTorch takes to start, by leaving out packages that no planted job runs.

They are the compiler, the exporter, quantisation and the like. Operators, autograd, optimizers and
collectives are PyTorch's own. `PLANTED_WHOLE_TORCH=1` leaves nothing out.
"""

import gc
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

NAMES = """_dynamo _meta_registrations _higher_order_ops _native export masked func nested distributions hub
_subclasses fx _logging distributed._meta_registrations cuda.graph_annotations _strobelight
_inductor _precompile quantization nn.intrinsic nn.qat nn.quantizable nn.quantized"""
UNUSED = tuple(f"torch.{name}." for name in NAMES.split())


class Absent(ModuleType):
    """As a decorator or a context it changes nothing, and everything in it is absent too."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, function=None, *_, **__):
        return function if callable(function) else self

    def __bool__(self):
        return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        return False

    def __iter__(self):
        return iter(())

    def __instancecheck__(self, instance):
        return False

    def __or__(self, other):  # in annotations
        return other


class Finder:
    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self, is_package=True) if f"{name}.".startswith(UNUSED) else None

    def create_module(self, spec):
        return Absent(spec.name)

    def exec_module(self, module):
        pass


if "PLANTED_WHOLE_TORCH" not in os.environ:
    sys.meta_path.insert(0, Finder())
    sys.modules["cuda"] = None
    gc.disable()
    import torch._subclasses  # noqa: F401 - checkpointing expects it to be there

    gc.freeze()
    gc.enable()
