"""Runs the named workloads in each of three steps, each between two fences, and audits the last step.

A workload makes its tensors and returns the function that launches."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import load_extension, say
from torch.nn.attention import SDPBackend, sdpa_kernel

STEPS = 3
extension = load_extension()


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def runtime():
    source, target = random(4096), random(4096)
    return lambda: extension.launch_copy(target.data_ptr(), source.data_ptr(), source.nbytes)


def tma():
    first, second = random(64, 64, dtype=torch.float32), random(64, 64, dtype=torch.float32)

    def launch():
        if status := extension.launch_mapped(first.data_ptr(), second.data_ptr()):
            raise RuntimeError(f"the launch with descriptors failed with {status}")

    return launch


def cublaslt():
    """With a bias, PyTorch chooses cuBLASLt. The product is wide enough not to be split along k."""
    x, weight, bias = random(4096, 1024), random(4096, 1024), random(4096)
    return lambda: F.linear(x, weight, bias)


def gemm():
    left, right = random(4096, 1024), random(1024, 4096)
    return lambda: left @ right


def attention(backend):
    operands = [random(4, 8, 512, 64).requires_grad_() for _ in range(3)]
    gradient = random(4, 8, 512, 64)

    def launch():
        with sdpa_kernel(backend):
            result = F.scaled_dot_product_attention(*operands, is_causal=True)
        torch.autograd.grad(result, operands, gradient)

    return launch


def cudnn():
    return attention(SDPBackend.CUDNN_ATTENTION)


def flash():
    return attention(SDPBackend.FLASH_ATTENTION)


def adam():
    """The operator itself, since a second optimizer would change where steps end."""
    lists = [[random(1000, dtype=torch.float32).abs() for _ in range(3)] for _ in range(4)]
    steps = [torch.ones((), device="cuda") for _ in range(3)]
    settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.0, "eps": 1e-8}
    return lambda: torch._fused_adam_(*lists, [], steps, **settings, amsgrad=False, maximize=False)


def triton():
    from triton_kernel import double_kernel

    source, target = random(4096), random(4096)
    return lambda: double_kernel[(4,)](target, source, BLOCK=1024)


def inductor():
    x, compiled = random(256, 1024), torch.compile(lambda x: (x.sin() * 2).softmax(-1), fullgraph=True)
    return lambda: compiled(x)


def nccl():
    """A lone rank's collectives are plain copies, but what it sends to itself goes through a kernel."""
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    source, target = random(1 << 16), random(1 << 16)
    return lambda: dist.all_to_all([target], [source])


def run_fenced(launchers, word):
    for launch in launchers:
        extension.launch_fence(word.data_ptr())
        launch()
        extension.launch_fence(word.data_ptr())
    torch.cuda.synchronize()


@contextlib.contextmanager
def audited():
    """Prints the kernels that CUPTI saw, in the order of their launches."""
    audit = ctypes.CDLL(str(Path(os.environ["SUITE_EXTENSION"]).with_name("suite_audit.so")))
    if audit.audit_begin(b"audit"):
        raise RuntimeError("CUPTI refused to record")
    yield
    if audit.audit_end():
        raise RuntimeError("CUPTI kept its records")
    rows = (line.split() for line in Path("audit").read_text().splitlines())
    say("kernels", [name for _, name in sorted(rows, key=lambda row: int(row[0]))])


def main():
    os.environ["TRITON_CACHE_DIR"] = os.path.abspath("triton")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("torchinductor")
    model = torch.nn.Linear(8, 1, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    launchers = [globals()[name]() for name in sys.argv[1:]]
    word = torch.zeros(1, dtype=torch.int32, device="cuda")
    for step in range(STEPS):
        with audited() if step == STEPS - 1 else contextlib.nullcontext():
            # This comes first, since CUPTI can drop the launches just after it starts.
            model(random(4, 8, dtype=torch.float32)).square().mean().backward()
            run_fenced(launchers, word)
        optimizer.step()
        optimizer.zero_grad()
    if dist.is_initialized():
        dist.destroy_process_group()


main()
