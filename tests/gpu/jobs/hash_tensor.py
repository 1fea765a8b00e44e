"""The speed of torch.hash_tensor in bytes a second, measured as native/bandwidth.c measures the digest's."""

import torch
from common import say

SIZE = 4 << 30


def seconds(tensor):
    began, ended = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    tensor.normal_()
    began.record()
    torch.hash_tensor(tensor)
    ended.record()
    ended.synchronize()
    return began.elapsed_time(ended) / 1e3


for name in ("float32", "bfloat16"):
    data = torch.empty(SIZE, dtype=torch.uint8, device="cuda").view(getattr(torch, name))
    say(name, SIZE / min(seconds(data) for _ in range(12)))
