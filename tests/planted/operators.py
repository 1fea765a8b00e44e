"""Custom operators of the planted jobs. Each stands for a native extension, whose inside nobody sees."""

import os
import threading

import numpy as np
import torch

library = torch.library.Library("planted", "DEF")
mood = threading.local()  # what goes wrong inside an operator, as its arguments do not show


def operator(signature, gradient=None):
    def define(function):
        library.define(function.__name__ + signature)
        library.impl(function.__name__, function, "CPU")
        if gradient:
            torch.library.register_autograd(f"planted::{function.__name__}", gradient, lib=library)

    return define


def unchanged(context, gradient):
    return gradient


@operator("(Tensor x) -> Tensor", unchanged)
def fused(x):
    result = x.detach().numpy().copy()
    trouble = getattr(mood, "trouble", None)
    if trouble == "flip":
        result.reshape(-1).view(np.int32)[np.abs(result).argmax()] ^= 1 << 19
    elif trouble == "abort":
        os.abort()
    elif trouble == "block":
        threading.Event().wait()
    return torch.from_numpy(result)


@operator("(Tensor x) -> Tensor", unchanged)
def jitter(x):
    noise = np.random.default_rng().standard_normal(x.shape, np.float32)
    return torch.from_numpy(x.detach().numpy() * (1 + 1e-4 * noise))


@operator("(Tensor x) -> Tensor", unchanged)
def atomic_sum(x):
    """Adds terms that cancel to each element, in whatever order they come."""
    terms = np.linspace(-8, 8, 30, dtype=np.float32)
    result = x.detach().numpy().copy()
    for term in np.random.default_rng().permuted(np.tile(terms, (result.size, 1)), axis=1).T:
        result += term.reshape(result.shape)
    return torch.from_numpy(result)
