"""What the suite's jobs share. In a rehearsal they run on the CPU."""

import ctypes
import hashlib
import json
import os
import tempfile

import torch

DEVICE = os.environ["SUITE_DEVICE"]
ON_GPU = DEVICE == "cuda"


def say(name, value):
    """In one write, since ranks share the pipe."""
    os.write(1, f"= {name} {json.dumps(value)}\n".encode())


def synchronize():
    if ON_GPU:
        torch.cuda.synchronize()


def fingerprint(tensors):
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def load_extension():
    """Jobs call these directly, since a launch is placed at the innermost line of their own code."""
    extension = ctypes.CDLL(os.environ["SUITE_EXTENSION"])
    pointer = ctypes.c_void_p
    extension.launch_copy.argtypes = [pointer, pointer, ctypes.c_size_t]
    extension.launch_mapped.argtypes = [pointer, pointer]
    extension.launch_spin.argtypes = extension.launch_fence.argtypes = [pointer]
    return extension


def make_profiler():
    activities = torch.profiler.ProfilerActivity
    return torch.profiler.profile(activities=[activities.CUDA if ON_GPU else activities.CPU])


def profiled_kernels(profiler):
    """The names in CUPTI's activity records, in the order of the launches."""
    with tempfile.TemporaryDirectory() as directory:
        profiler.export_chrome_trace(f"{directory}/profile.json")
        with open(f"{directory}/profile.json") as file:
            records = json.load(file)["traceEvents"]
    kernels = [each for each in records if each.get("cat") == ("kernel" if ON_GPU else "cpu_op")]
    return [each["name"] for each in sorted(kernels, key=lambda each: each["args"].get("correlation", 0))]
