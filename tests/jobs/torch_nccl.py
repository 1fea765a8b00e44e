"""A PyTorch job that calls a preloaded NCCL itself, past torch.distributed."""

import ctypes

import torch
from driver import allocate, cuda

nccl = ctypes.CDLL(None)
communicator, data = ctypes.c_void_p(), allocate(4)
assert nccl.ncclCommInitAll(ctypes.byref(communicator), 1, None) == 0
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    model(torch.ones(4)).sum().backward()
    nccl.ncclAllReduce(data, data, ctypes.c_size_t(4), 7, 0, communicator, None)  # reduce
    cuda.cuCtxSynchronize()
    optimizer.step()
