"""Calls the cuBLASLt and NCCL that PyTorch loaded, where there is no GPU, and then trains on the CPU."""

import ctypes
from ctypes import byref, c_float, c_int64, c_size_t, c_uint64, c_void_p

import torch

lt, nccl = ctypes.CDLL("libcublasLt.so.13"), ctypes.CDLL("libnccl.so.2")
torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)


def layout(rows, columns, leading):
    made = c_void_p()
    assert (
        lt.cublasLtMatrixLayoutCreate(byref(made), 14, c_uint64(rows), c_uint64(columns), c_int64(leading))
        == 0
    )
    return made


def multiply_without_a_handle():
    operation, one = c_void_p(), byref(c_float(1))
    assert lt.cublasLtMatmulDescCreate(byref(operation), 68, 0) == 0
    result = (c_void_p(1024), layout(3, 7, 16))
    inputs = (c_void_p(4096), layout(3, 5, 8), c_void_p(4098), layout(5, 7, 6))
    return lt.cublasLtMatmul(
        None, operation, one, *inputs, one, *result, *result, None, None, c_size_t(0), None
    )


for _ in range(3):
    loss = model(torch.randn(4, 8)).square().mean()
    print(loss.item().hex(), multiply_without_a_handle(), nccl.ncclGroupStart(), nccl.ncclGroupEnd())
    loss.backward()
    optimizer.step()
