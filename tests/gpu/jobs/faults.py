"""`faults.py FAULT` plants one fault in step 9. The line to blame ends with a comment that names it.

A fault's code runs harmlessly in every step, so that its kernels are loaded before it strikes."""

import ctypes
import sys

import torch
import torch.nn.functional as F
from common import DEVICE, ON_GPU, load_extension
from torch import nn

FAULT = sys.argv[1]
STEPS, FAULTY_STEP, TOKENS, ROWS, WIDTH = 14, 9, 50, 32, 16
RACE_DELAY = 1_000_000_000  # cycles: over half a second

extension = load_extension() if ON_GPU else None
copy = extension.launch_copy if ON_GPU else ctypes.memmove


def load_sgemm():
    sgemm = ctypes.CDLL("libcublas.so.13").cublasSgemm_v2
    pointer, number = ctypes.c_void_p, ctypes.c_int
    sgemm.argtypes = [pointer, *[number] * 5, pointer, *[pointer, number] * 2, pointer, pointer, number]
    return sgemm


class Model(nn.Module):
    """The cache and the gate share one workspace, as in fused kernels."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(TOKENS, WIDTH)
        self.head = nn.Linear(WIDTH, 1)
        self.workspace = torch.zeros(2 * ROWS, WIDTH)
        self.side = torch.cuda.Stream() if FAULT == "race" else None

    def forward(self, tokens, planted):
        x = self.embed(tokens)  # assert
        return self.head(getattr(self, f"with_{FAULT}")(x.tanh(), planted))

    def with_assert(self, x, planted):
        return x

    def with_illegal(self, x, planted):
        copy(self.workspace.data_ptr(), 0x1000 if planted else x.data_ptr(), 256)  # illegal
        return x + self.workspace[:ROWS]

    def with_misaligned(self, x, planted):
        copy(self.workspace.data_ptr(), x.data_ptr() + (4 if planted else 0), 256)  # misaligned
        return x + self.workspace[:ROWS]

    def with_gemm(self, x, planted):
        """Too small a leading dimension leaves the product zero."""
        sgemm, handle, product = load_sgemm(), torch.cuda.current_blas_handle(), x.new_zeros(WIDTH, WIDTH)
        one, lead = ctypes.byref(ctypes.c_float(1)), WIDTH // 2 if planted else WIDTH
        operands = one, x.data_ptr(), WIDTH, x.data_ptr(), WIDTH, one, product.data_ptr(), lead
        sgemm(handle, 0, 1, WIDTH, WIDTH, ROWS, *operands)  # gemm
        return x / product.diagonal().sqrt()

    def with_overrun(self, x, planted):
        cache, gate = self.workspace[:ROWS], self.workspace[ROWS:]
        gate.fill_(1.0)
        history = torch.cat([x, -x.abs()])
        copy(cache.data_ptr(), history.data_ptr(), history[: ROWS + 2 * planted].nbytes)  # overrun
        return x * gate[0].sqrt()

    def with_uninitialised(self, x, planted):
        scratch = torch.empty_like(x)  # uninitialised
        scratch[: ROWS // 2 if planted else ROWS].fill_(0.5)
        return x + scratch

    def with_overflow(self, x, planted):
        return (x * (1000 if planted else 1)).exp()  # overflow

    def with_race(self, x, planted):
        scale, main = self.workspace[0].fill_(-1.0), torch.cuda.current_stream()
        self.side.wait_stream(main)
        with torch.cuda.stream(self.side):
            torch.cuda._sleep(RACE_DELAY if planted else 1)
            scale.fill_(2.0)
        if not planted:
            main.wait_stream(self.side)
        return x * scale.log()  # race

    def with_stuck(self, x, planted):
        spin = extension.launch_spin if ON_GPU else ctypes.CDLL(None).sleep
        spin((None if planted else x.data_ptr()) if ON_GPU else 600 * planted)  # stuck
        return x


def main():
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for step in range(STEPS):
        tokens = torch.randint(TOKENS, (ROWS,))
        if step == FAULTY_STEP and FAULT == "assert":
            tokens[5] = TOKENS + 3
        tokens = tokens.to(DEVICE)
        loss = F.mse_loss(model(tokens, step == FAULTY_STEP), tokens[:, None] / TOKENS)
        if not loss.isfinite():
            raise FloatingPointError("the loss is not finite")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


main()
