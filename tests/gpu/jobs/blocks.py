"""Allocates and frees at random, and prints the live blocks as the probe and as the allocator know them."""

import ctypes
import random

import torch
from common import say

CAPACITY = 4096


def seen_blocks():
    function = ctypes.CDLL(None).steptrace_probe_blocks
    function.argtypes, function.restype = [ctypes.c_void_p, ctypes.c_size_t], ctypes.c_size_t
    ranges = (ctypes.c_uint64 * 2 * CAPACITY)()
    count = function(ranges, CAPACITY)
    return [list(each) for each in ranges[:count]]


def held_blocks():
    blocks = (block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"])
    live = (block for block in blocks if block["state"] == "active_allocated")
    return [[block["address"], block["requested_size"], block["size"]] for block in live]


def main():
    random.seed(0)
    tensors = []
    for turn in range(6):
        sizes = (random.randrange(1, 1 << random.randrange(4, 26)) for _ in range(60))
        tensors += [torch.zeros(size, dtype=torch.uint8, device="cuda") for size in sizes]
        tensors = random.sample(tensors, len(tensors) // 2)
        if turn % 2:
            torch.cuda.empty_cache()
        torch.cuda.synchronize()
        say("seen", seen_blocks())
        say("held", held_blocks())
    say("expandable", any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot()))


main()
