"""One rank of a failing example, under one of the peers. All that it learns goes to files at once, so that a
crash or a hang loses nothing."""

import atexit
import contextlib
import faulthandler
import importlib
import json
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, TextIO

import peers
import torch

HANG_SECONDS, START_SECONDS = 20, 300


class Steps:
    """No peer counts steps, so this follows the variable `step` of the example's `main` for them."""

    def __init__(self, script: Path, on_step: Callable[[int], object]) -> None:
        self.script, self.on_step, self.current = str(script), on_step, -1

    def __call__(self, frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_name != "main" or frame.f_code.co_filename != self.script:
            return None
        if (step := frame.f_locals.get("step", -1)) != self.current:
            self.current = step
            print(f"\n= step {step}", file=sys.stderr, flush=True)
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            self.on_step(step)
        return self


def own_place(folder: Path) -> list[object]:
    for frame, line in traceback.walk_stack(None):
        if frame.f_code.co_filename.startswith(str(folder)):
            return [os.path.basename(frame.f_code.co_filename), line]
    return ["", 0]


@contextlib.contextmanager
def debug_mode(log: TextIO, steps: Steps) -> Iterator[None]:
    """Both of its hashes, since each misses changes that the other sees."""
    from torch.utils._debug_mode import DebugMode

    calls = []

    def before(function: object, types: object, args: object, kwargs: object, call: object) -> None:
        calls.append(call)
        place = own_place(Path(steps.script).parent)
        print(json.dumps([str(function), max(steps.current, 0), *place]), file=log, flush=True)

    def after(*_: object) -> None:
        print(json.dumps({"hash": getattr(calls.pop(), "log", {}).get("hash")}), file=log, flush=True)

    with (
        DebugMode(record_output=False),
        DebugMode.log_tensor_hashes(["norm", "hash_tensor"]),
        DebugMode.dispatch_hooks(log_hook=after, pre_log_hook=before),
    ):
        yield


def guard_steps() -> Callable[[int], object]:
    buffer: Any = importlib.import_module("opguard.tracer.trace_buffer")
    buffer.TRACE_BATCH_MAX_COUNT = 1
    update = importlib.import_module("opguard.tracer.meta_vars").update_meta
    return lambda step: update(step=step)


def run(tool: str, script: Path, arguments: list[str], variables: dict[str, str], log: Path) -> None:
    """Writes its output to `log`, and DebugMode's beside it."""
    os.environ.update(variables)
    with log.open("w") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    faulthandler.enable(all_threads=False)
    faulthandler.dump_traceback_later(START_SECONDS, exit=True)
    torch.set_num_threads(1)
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.parent))
    steps = Steps(script, guard_steps() if tool == "OpGuard" else lambda step: None)
    with contextlib.ExitStack() as stack:
        stack.callback(atexit._run_exitfuncs)  # which multiprocessing skips
        if tool == "DebugMode":
            # From step 0 on: setting up has unwritten memory, and meta tensors, on which it fails.
            mode = debug_mode(stack.enter_context(log.with_suffix(".json").open("w")), steps)
            steps.on_step = lambda step: step == 0 and stack.enter_context(mode)
        elif tool == "detect_anomaly":
            stack.enter_context(torch.autograd.set_detect_anomaly(True))
        elif tool == "discovery":
            stack.enter_context(peers.discovery())
        sys.settrace(steps)
        runpy.run_path(str(script), run_name="__main__")
