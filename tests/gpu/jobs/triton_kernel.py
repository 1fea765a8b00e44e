"""Apart from its workload, since Triton wants its language among the module's globals."""

import triton
import triton.language as tl


@triton.jit
def double_kernel(target, source, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at) * 2)
