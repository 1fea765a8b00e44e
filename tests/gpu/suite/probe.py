"""Whether the probe sees all that PyTorch launches, and changes none of it."""

import ctypes
import os
import re
from collections import Counter
from functools import partial
from pathlib import Path

from . import tools
from .harness import Check, Stage, require
from .tools import RING, Json, figures, job, of_kind, recorded, run

# For each workload, what the name of one of its kernels must match.
SOURCES = {
    "runtime": "suite_copy",
    "cublaslt": "gemm|nvjet|cutlass|xmma",
    "cudnn": "cudnn|sdpa",
    "triton": "double_kernel",
    "inductor": "triton_",
    "nccl": "ncclDevKernel",
}
WATCHED_STEP = 2
ADAM_TENSORS = 3


def demangled(symbol: str) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    name = demangle(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    return name.decode() if name else symbol


def between_fences(names: list[str]) -> list[slice]:
    fences = [at for at, name in enumerate(names) if name == "suite_fence"]
    return [slice(start + 1, end) for start, end in zip(fences[::2], fences[1::2], strict=False)]


def watch(*workloads: str) -> tuple[dict[str, list[Json]], dict[str, list[object]]]:
    """Each workload's events in the watched step, and what the job printed."""
    output = run(recorded(job("workloads.py", *workloads), RING, "--events", WATCHED_STEP))
    tools.require_whole(WATCHED_STEP + 1)
    found = sorted(tools.events(WATCHED_STEP), key=lambda event: event["ordinal"])
    spans = between_fences([event["name"] for event in found])
    require(len(spans) == len(workloads), f"the probe saw {len(spans)} of {len(workloads)} pairs of fences")
    return {name: found[span] for name, span in zip(workloads, spans, strict=True)}, figures(output)


def launches(workload: str) -> str:
    """CUPTI's activity records are from the very step that the probe watched."""
    seen, printed = watch(workload)
    names = [name for name in printed["kernels"][0] if not name.startswith("steptrace_digest")]
    spans = between_fences(names)
    require(len(spans) == 1, f"CUPTI saw {len(names)} kernels, but not the two fences")
    audited = Counter(map(demangled, names[spans[0]]))
    # The adapter's event for a kernel of Inductor's has no grid. The launch is inside it.
    kernels = [each for each in of_kind("kernel", seen[workload]) if "grid" in (each["detail"] or {})]
    hooked = Counter(demangled(kernel["detail"]["symbol"] or kernel["name"]) for kernel in kernels)
    missed, invented = dict(audited - hooked), dict(hooked - audited)
    require(not missed and not invented, f"only CUPTI saw {missed}, and only the probe {invented}")
    require(any(re.search(SOURCES[workload], name) for name in hooked), f"no such kernel in {list(hooked)}")
    calls = [call["name"] for call in of_kind("library", seen[workload])]
    require(workload != "cublaslt" or "cublasLtMatmul" in calls, f"no cublasLtMatmul among {calls}")
    return f"{hooked.total()} launches of {len(hooked)} kernels"


def harmless() -> str:
    command = job("gpt.py", "--steps", 10, "--deterministic", "--profile")
    plain = tools.start(command)
    hooked = figures(run(recorded(command, RING, "--events", "all")))
    expected = figures(tools.finish(plain))
    tools.require_whole(10)
    kernels = tools.require_hashed(9, least=50)
    require(len(expected["loss"]) == 10 and hooked["loss"] == expected["loss"], "the losses differ")
    require(hooked["weights"] == expected["weights"], "the weights differ")
    profiled, before = hooked["profiled"][0], expected["profiled"][0]
    require(profiled >= 0.9 * before > 0, f"torch.profiler lists {profiled} kernels, not {before}")
    return f"{kernels} kernels a step"


def names() -> str:
    crossed = figures(run(tools.native("suite_handles")))["crossed"][0]
    seen, _ = watch("runtime", "cublaslt", "cudnn", "flash", "adam", "triton", "nccl")
    for workload, found in seen.items():
        require(of_kind("kernel", found), f"{workload} launched nothing")
        for kernel in of_kind("kernel", found):
            name, detail = kernel["name"], kernel["detail"]
            require(name != "unnamed kernel" and detail.get("symbol"), f"{workload} has a nameless kernel")
            require(kernel["observed"] and detail.get("pointers"), f"no argument of {name} was found")
    total = sum(len(of_kind("kernel", found)) for found in seen.values())
    return f"{total} launches; the other family answered {crossed} of 4 queries"


def bindings() -> str:
    """Python binds every symbol of an extension as it loads it."""
    debug = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(Path("bindings").resolve())}
    command = ["env", *(f"{name}={value}" for name, value in debug.items()), *job("common.py")]
    run(recorded(command, RING))
    pattern = re.compile(r"binding file \S*/libtorch_cuda\.so \[\d+\] to (\S+) .* symbol `(\w+)'")
    targets = {}
    for path in Path().glob("bindings.*"):
        with path.open(errors="replace") as lines:
            targets |= {match[2]: Path(match[1]).name for match in map(pattern.search, lines) if match}
    for symbol in ("cublasSgemm_v2", "cublasGemmEx", "cublasLtMatmul", "ncclAllReduce", "ncclGroupEnd"):
        require(targets.get(symbol) == "libsteptrace_probe.so", f"{symbol} binds to {targets.get(symbol)}")
    return f"{Counter(targets.values())['libsteptrace_probe.so']} symbols"


def blocks(expandable: bool) -> str:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = f"expandable_segments:{expandable}"
    printed = figures(run(recorded(job("blocks.py"), RING, "--events", "all")))
    require(printed["expandable"] == [expandable], "the allocator ignored its setting")
    for seen, held in zip(printed["seen"], printed["held"], strict=True):
        sizes = {start: end - start for start, end in seen}
        strays = sizes.keys() ^ {address for address, _, _ in held}
        require(held and not strays, f"{len(strays)} blocks differ, of the allocator's {len(held)}")
        for address, asked, size in held:
            require(asked <= sizes[address] <= size, f"a block of {size} bytes was seen as {sizes[address]}")
    return f"up to {max(map(len, printed['held']))} blocks"


def operands() -> str:
    """A nested kernel tells only how many pointers were found. A bare one tells their buffers too."""
    # A, B, bias and result; five for each tensor; query, key, value and result.
    needed = {"cublaslt": 4, "gemm": 3, "adam": 5 * ADAM_TENSORS, "cudnn": 4, "flash": 4, "tma": 2}
    seen, _ = watch(*needed)
    counts = {}
    for workload, least in needed.items():
        kernels = of_kind("kernel", seen[workload])
        counts[workload] = max((kernel["detail"].get("pointers") or 0 for kernel in kernels), default=0)
        require(counts[workload] >= least, f"{counts[workload]} of {workload}'s {least} operands were found")
    (mapped,) = of_kind("kernel", seen["tma"])
    digests = {value["digest"] for value in mapped["values"]}
    require(len(digests) == 2, f"two descriptors led to {len(digests)} buffers")
    return ", ".join(f"{workload} {count}" for workload, count in counts.items())


def digests_of(event: Json) -> list[tuple[str, list[int], str]]:
    return [(value["name"], value["shape"], value["digest"]) for value in event["values"]]


def repeatable() -> str:
    runs, addresses = [], set()
    for litter in (1, 2):
        command = job("gpt.py", "--steps", 3, "--deterministic", "--litter", litter)
        output = run(recorded(command, "--snapshot-every", 1, trace=f"run{litter}"))
        addresses.add(figures(output)["address"][0])
        kernels = tools.finest(tools.exact_replay(2, trace=f"run{litter}"))
        runs.append([(each["name"], digests_of(each)) for each in kernels])
    require(len(addresses) == 2, "the runs used the same addresses")
    require(len(runs[0]) == len(runs[1]), f"the runs have {len(runs[0])} and {len(runs[1])} launches")
    require(
        sum(any(each[2] for each in values) for _, values in runs[0]) >= 50, "too few launches have digests"
    )
    differing = [pair for pair in zip(*runs, strict=True) if pair[0] != pair[1]]
    for (name, first), (_, second) in differing:
        print(name[:200], [each for each in first if each not in second], "against", second)
    require(not differing, f"{len(differing)} of {len(runs[0])} launches differ")
    return f"{len(runs[0])} launches"


CHECKS = [
    *(
        Check(f"01-launches-{name}", partial(launches, name), "equal to CUPTI's", Stage.FIRST, 150)
        for name in SOURCES
    ),
    Check("02-harmless", harmless, "10 steps bit-identical", Stage.FIRST, 150, on_cpu=True),
    Check("03-names", names, "all named and laid out", Stage.FIRST, 150),
    Check("07-bindings", bindings, "cuBLAS and NCCL wrapped", on_cpu=True),
    Check("07-blocks", partial(blocks, False), "equal to memory_snapshot"),
    Check("07-blocks-expandable", partial(blocks, True), "equal to memory_snapshot"),
    Check("08-operands", operands, "every operand found"),
    Check("09-repeatable", repeatable, "equal at every launch", timeout=150, on_cpu=True),
]
