"""Logs the kernels that torch.compile generates. They bypass the dispatcher, and still run as compiled."""

import contextlib
import functools
import getpass
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ._events import Events
from ._guard import guarded

Kernel = Callable[..., Any]
CurrentEvents = Callable[[], Events | None]


def _parameter_names(source: str) -> list[str]:
    """Inductor calls them in_ptr0, out_ptr0 and in_out_ptr0."""
    signature = re.search(r'extern "C"\s+void\s+\w+\((.*?)\)', source, re.DOTALL)
    return re.findall(r"(\w+)\s*(?:,|$)", signature[1]) if signature else []


def _observed(current: CurrentEvents, name: str, parameters: Sequence[str], kernel: Kernel) -> Kernel:
    def run(*args: Any, **kwargs: Any) -> Any:
        events = current()
        if events is None:
            return kernel(*args, **kwargs)
        return events.run_kernel(name, parameters, args, functools.partial(kernel, *args, **kwargs))

    return run


def _hook_inductor(current: CurrentEvents) -> None:
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    bind, wait, launch = AsyncCompile.cpp_pybinding, AsyncCompile.wait, CachingAutotuner.run

    def bind_and_note(self: Any, argtypes: list[str], source_code: str) -> Any:
        kernel = bind(self, argtypes, source_code)
        vars(self).setdefault("_steptrace_kernels", {})[id(kernel)] = _parameter_names(source_code)
        return kernel

    def wait_and_wrap(self: Any, scope: dict[str, Any]) -> None:
        noted = vars(self).pop("_steptrace_kernels", {})
        kernels = {name: noted[id(each)] for name, each in scope.items() if id(each) in noted}
        wait(self, scope)
        scope.update({name: _observed(current, name, each, scope[name]) for name, each in kernels.items()})

    def launch_triton(self: Any, *args: Any, **kwargs: Any) -> Any:
        name = self.inductor_meta.get("kernel_name", "triton")
        names = getattr(self.fn, "arg_names", ())
        return _observed(current, name, names, functools.partial(launch, self))(*args, **kwargs)

    AsyncCompile.cpp_pybinding = bind_and_note  # type: ignore[method-assign]
    AsyncCompile.wait = wait_and_wrap  # type: ignore[method-assign]
    CachingAutotuner.run = launch_triton  # type: ignore[method-assign]


def _keep_cache() -> None:
    """A replay has another TMPDIR, but must find the kernels and tuning choices that the recording had."""
    directory = os.environ.get("STEPTRACE_TMPDIR")
    if directory is not None and "TORCHINDUCTOR_CACHE_DIR" not in os.environ:
        with contextlib.suppress(KeyError, OSError):
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(
                directory, "torchinductor_" + getpass.getuser()
            )


def install(current: CurrentEvents) -> None:
    """Inductor takes seconds to import, so it is hooked only once the job asks for it."""
    _keep_cache()
    wrapper = torch._TorchCompileInductorWrapper
    original = wrapper.__init__

    def hook_once(*args: Any, **kwargs: Any) -> None:
        wrapper.__init__ = original  # type: ignore[method-assign]
        original(*args, **kwargs)
        guarded(_hook_inductor)(current)

    wrapper.__init__ = hook_once  # type: ignore[method-assign]
