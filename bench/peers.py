"""The peers as they run inside the benchmark's job, each in its cheapest documented form."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import nn


class Peer:
    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.model, self.optimizer = model, optimizer

    def around_step(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def drain(self) -> None:
        """Finishes what the turn has left to the background."""


class DetectAnomaly(Peer):
    def around_step(self) -> contextlib.AbstractContextManager[object]:
        return torch.autograd.set_detect_anomaly(True)


class Hashes(Peer):
    """Of outputs alone, with no stacks, and never saved."""

    def __init__(self, function: str, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(model, optimizer)
        self.function = function

    @contextlib.contextmanager
    def around_step(self) -> Iterator[None]:
        from torch.utils._debug_mode import DebugMode

        with DebugMode(record_output=False), DebugMode.log_tensor_hashes(self.function):
            yield


class Discovery(Peer):
    def around_step(self) -> contextlib.AbstractContextManager[object]:
        return discovery()


def discovery() -> contextlib.AbstractContextManager[object]:
    """OpGuard's first run, which finds the calls to wrap."""
    tracer = importlib.import_module("opguard.callsite_tracer.trace").CallsiteTracer
    result: contextlib.AbstractContextManager[object] = tracer(enable_cudaapi=False, enable_cupti=False)
    return result


class Guarded(Peer):
    """OpGuard has rewritten the job's source. It passes over CPU tensors of 65,536 elements or more."""

    def drain(self) -> None:
        buffer = importlib.import_module("opguard.tracer.trace_buffer").get_trace_buffer()
        buffer.force_dump_all()
        buffer.dump_queue.join()


class GuardedFully(Guarded):
    """No setting reaches the argument that makes it hash large tensors, as it does on a GPU."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(model, optimizer)
        dump: Any = importlib.import_module("opguard.tracer.tensor_dump")
        dump.summarize_tensor = functools.partial(dump.summarize_tensor, ignore_cpu=False)


class AsyncSave(Peer):
    """Saves after each step, into $BENCH_FOLDER. It reuses its buffers and plan."""

    def __init__(self, kind: str, threads: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(model, optimizer)
        torch.distributed.init_process_group("gloo")
        self.library: Any = importlib.import_module("torch.distributed.checkpoint")
        on_gpu = next(model.parameters()).is_cuda
        options = self.library.staging.StagingOptions(
            use_pinned_memory=on_gpu,
            use_shared_memory=kind == "process",
            use_async_staging=False,
            use_non_blocking_copy=on_gpu,
        )
        self.settings = {
            "async_stager": self.library.staging.DefaultStager(options),
            "async_checkpointer_type": self.library.state_dict_saver.AsyncCheckpointerType(kind),
            "planner": self.library.DefaultSavePlanner(enable_plan_caching=True),
        }
        self.threads, self.saved = threads, 0
        self.pending: Any = None

    @contextlib.contextmanager
    def around_step(self) -> Iterator[None]:
        yield
        self.drain()
        self.saved += 1
        folder = Path(os.environ["BENCH_FOLDER"], str(self.saved))
        writer = self.library.FileSystemWriter(
            folder,
            sync_files=bool(os.environ["BENCH_SYNCS"]),
            thread_count=self.threads,
            per_thread_copy_ahead=0,
        )
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        self.pending = self.library.async_save(state, storage_writer=writer, **self.settings)

    def drain(self) -> None:
        if self.pending:
            self.pending.result()


def sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


class Bare(Peer):
    """The least that saving in the background does: one copy and one write, with no digest and no format."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(model, optimizer)
        self.folder, self.saved = Path(os.environ["BENCH_FOLDER"]), 0
        self.folder.mkdir()
        self.slots: list[torch.Tensor] = []
        self.writes: list[Future[None]] = []
        self.syncs: list[Future[None]] = []
        self.writer, self.syncer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    @contextlib.contextmanager
    def around_step(self) -> Iterator[None]:
        yield
        moments = [each for state in self.optimizer.state.values() for each in state.values()]
        tensors = [each.detach().flatten() for each in (*self.model.parameters(), *moments)]
        sizes = [each.numel() for each in tensors]
        self.slots = self.slots or [torch.empty(sum(sizes), pin_memory=tensors[0].is_cuda) for _ in range(2)]
        if len(self.writes) == len(self.slots):
            self.writes.pop(0).result()
        self.saved += 1
        slot = self.slots[self.saved % len(self.slots)]
        for part, tensor in zip(slot.split(sizes), tensors, strict=True):
            part.copy_(tensor)
        self.writes.append(self.writer.submit(self.write, self.folder / str(self.saved), slot))

    def write(self, path: Path, slot: torch.Tensor) -> None:
        with path.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, slot.nbytes)
            file.write(slot.numpy().data)
        if os.environ["BENCH_SYNCS"]:
            self.syncs.append(self.syncer.submit(sync, path))

    def drain(self) -> None:
        for pending in (self.writes, self.syncs):
            while pending:
                pending.pop(0).result()


PEERS: dict[str, Callable[[nn.Module, torch.optim.Optimizer], Peer]] = {
    "detect_anomaly": DetectAnomaly,
    "DebugMode, norm": functools.partial(Hashes, "norm"),
    "DebugMode, hash_tensor": functools.partial(Hashes, "hash_tensor"),
    "discovery": Discovery,
    "OpGuard": Guarded,
    "OpGuard, large tensors too": GuardedFully,
    "a bare copy and write": Bare,
    "async_save, thread": functools.partial(AsyncSave, "thread", 1),
    "async_save, 4 threads": functools.partial(AsyncSave, "thread", 4),
    "async_save, process": functools.partial(AsyncSave, "process", 1),
}
