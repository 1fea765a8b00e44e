"""CPU tensors stand in for a device's, with kernels on the mock driver, whose memory is the host's.

The mock must run each launch at once, since PyTorch's own operators are not on its streams.
"""

import ctypes
import sys

import torch
from driver import cuda, launch
from steptrace import _device
from torch import nn

faults = set(sys.argv[1:])
_device.is_on_host = lambda _: False
_device.is_reachable = lambda _: True


def address(tensor):
    return ctypes.c_void_p(tensor.data_ptr())


@torch.library.custom_op("test::amplify", mutates_args=("x",))
def amplify(x: torch.Tensor, factor: float) -> None:
    launch("mock_scale", address(x), address(x), factor, x.numel())
    launch("mock_fill", address(x), 0.5, 1)


@torch.library.custom_op("test::check", mutates_args=())
def check(x: torch.Tensor) -> torch.Tensor:
    if launch("mock_assert"):
        raise RuntimeError("CUDA error: device-side assert triggered")
    return x.clone()


torch.manual_seed(0)
model = nn.Linear(4, 1)
model.register_buffer("gaps", torch.zeros(4, 6)[:, ::2])
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for step in range(8):
    planted = faults if step == 5 else ()
    x, y = torch.randn(4, 4) * 8, torch.empty(4, 4)
    model.gaps += x[:, :3]
    amplify(x, 3e38 if "nested" in planted else 1.5)  # nested
    launch("mock_scale", address(y), address(x), 3e38 if "bare" in planted else 0.5, 16)
    if "assert" in planted:
        x = check(x)  # assert
    if "trap" in planted:
        launch("mock_trap")
    loss = model(y.t()).square().mean() + model.gaps.sum()
    if cuda.cuCtxSynchronize():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
