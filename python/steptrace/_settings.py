"""The versions, switches and source files that a replay compares with its own."""

import ctypes
import hashlib
import os
import platform
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from . import _native, _sites
from ._entry import Entry, Value
from ._native import Kind, Role

_PACKAGES = ("torch", "numpy", "transformers", "accelerate", "deepspeed", "triton")
# They choose among the kernels of the libraries below PyTorch.
_KERNEL_VARIABLES = (
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_NUM_THREADS",
    "ONEDNN_MAX_CPU_ISA",
    "DNNL_MAX_CPU_ISA",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "OPENBLAS_CORETYPE",
    "CUBLAS_WORKSPACE_CONFIG",
    "NVIDIA_TF32_OVERRIDE",
)


def _processor_model() -> str:
    with open("/proc/cpuinfo") as lines:
        models = (line.partition(":")[2] for line in lines if line.startswith(("model name", "CPU part")))
        return next(models, "unknown").strip()


def _switches() -> Iterator[tuple[str, object]]:
    backends: Any = torch.backends
    yield "deterministic algorithms", torch.are_deterministic_algorithms_enabled()
    yield "cudnn.benchmark", backends.cudnn.benchmark
    yield "oneDNN", backends.mkldnn.enabled
    yield "float32 products on the CPU", backends.mkldnn.matmul.fp32_precision
    for name in _KERNEL_VARIABLES:
        yield name, os.environ.get(name, "unset")
    yield "device", "cuda" if torch.cuda.is_initialized() else "cpu"
    if torch.cuda.is_initialized():
        yield "gpu", torch.cuda.get_device_name()
        yield "CUDA", torch.version.cuda
        yield "TF32 in products", backends.cuda.matmul.fp32_precision == "tf32"
        yield "TF32 in convolutions", backends.cudnn.conv.fp32_precision == "tf32"


def _built_on_torch() -> Iterator[tuple[str, object]]:
    """The other installed packages that import torch. Lazy modules, which asking would load, are left out."""
    loaded = {name: vars(each) for name, each in list(sys.modules.items()) if type(each) is ModuleType}
    users = {name.partition(".")[0] for name, members in loaded.items() if members.get("torch") is torch}
    for name in sorted(users.intersection(loaded).difference(_PACKAGES)):
        version, path = loaded[name].get("__version__"), loaded[name].get("__file__")
        if isinstance(version, str) and isinstance(path, str) and "-packages/" in path:
            yield name, version


def observe() -> Iterator[tuple[str, object]]:
    yield "python", platform.python_version()
    for name in _PACKAGES:
        if name in sys.modules:
            yield name, getattr(sys.modules[name], "__version__", "unknown")
    yield from _built_on_torch()
    yield "processor", f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    yield "processor model", _processor_model()
    yield "threads", torch.get_num_threads()
    yield from _switches()


def _sources() -> Iterator[Value]:
    for home in _sites.user_modules().values():
        path = str(home["__file__"])
        if os.path.isfile(path):
            with open(path, "rb") as file:
                yield Value(
                    _sites.shorten(path), Role.SOURCE, hashlib.file_digest(file, "sha256").hexdigest()
                )


def log_settings() -> None:
    values = [Value(name, Role.SETTING, str(value)) for name, value in observe()]
    Entry(Kind.SETTINGS).add([*values, *_sources()]).commit()


def share_threads() -> None:
    """Lets the digest use torch's OpenMP threads, which idle between operators."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return
    _native.use_threads(ctypes.cast(parallel, ctypes.c_void_p), torch.get_num_threads())


def make_deterministic() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.benchmark = False
    torch.use_deterministic_algorithms(True)
