"""Measures the CPU's attention and batch norm as if GPU-only operators had computed them."""

import torch
from steptrace import _reference

aten = torch.ops.aten


def show(name, args, results):
    outputs = {(b"result %d" % index, -1): each for index, each in enumerate(results)}
    print(_reference.measure(_reference.Call(f"{name}.default", args, {}, outputs, 0))["error"])


q, k, v, gradient = torch.randn(4, 2, 4, 32, 16)
out, sums = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, True)
show("_scaled_dot_product_flash_attention", (q, k, v, 0.0, True), [out])
gradients = aten._scaled_dot_product_flash_attention_for_cpu_backward(gradient, q, k, v, out, sums, 0.0, True)
seed = torch.zeros((), dtype=torch.long)
operands = (gradient, q, k, v, None, out, sums, seed, seed, 0.0, [True] * 3 + [False], True)
show("_scaled_dot_product_efficient_attention_backward", operands, gradients)

weight, bias = torch.randn(2, 4)
operands = (q, weight, bias, None, None, True, 0.1, 1e-5)
results = torch.native_batch_norm(*operands)
show("cudnn_batch_norm", operands, results)
saved = (weight, None, None, *results[1:])
gradients = aten.native_batch_norm_backward(gradient, q, *saved, True, 1e-5, [True] * 3)
show("cudnn_batch_norm_backward", (q, gradient, *saved, 1e-5, torch.empty(0, dtype=torch.uint8)), gradients)
