"""Registers an operator that PyTorch does not bring."""

import torch

LIBRARY = torch.library.Library("shop", "DEF")
LIBRARY.define("shrink(Tensor x, float by) -> Tensor")
LIBRARY.impl("shrink", lambda x, by: x / by, "CPU")
