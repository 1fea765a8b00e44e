"""Sound operators on inputs that invite a false accusation: cancellation, long sums and narrow types."""

import torch
import torch.nn.functional as F


def cancelling(x, dtype):
    both = torch.cat([x, -x]).flatten()
    far = x + 1000
    yield both.sum()
    yield both.cumsum(0)
    yield torch.cat([x, x], 1) @ torch.cat([x, -x], 1).T
    yield F.layer_norm(far, (64,))
    yield far.var(1)
    yield far.softmax(1)
    yield (x * 100).log_softmax(1)
    yield torch.lerp(x, x * 1.001, 0.999)
    yield F.gelu(x - 6)
    yield F.elu(x / 1e4)
    yield F.softplus(x - 12)
    yield F.binary_cross_entropy_with_logits(x + 15, torch.ones_like(x))
    yield F.binary_cross_entropy((x * 3).sigmoid(), (x > 0).to(dtype))
    yield torch.linalg.vector_norm(x * 1e-25)
    yield (x * 1e3).sin()
    yield x.masked_fill(x > 0, torch.finfo(dtype).min).softmax(1)


def long(x, dtype):
    tenths = (x.detach() * 0 + x[0, 0] * 0 + 0.1).flatten().repeat(16)
    yield tenths.sum()
    yield tenths.view(1, -1) @ tenths.view(-1, 1)
    yield torch.linalg.vector_norm(tenths)
    yield torch.zeros(2, dtype=dtype).index_add(0, torch.zeros(len(tenths), dtype=torch.long), tenths)
    yield F.embedding(torch.zeros(4096, dtype=torch.long), x)


def layers(x, dtype):
    images = x.view(4, 4, 16, 16)
    kernel = x[:9, :16].reshape(4, 4, 3, 3)
    yield F.conv2d(images, kernel, x[0, :4])
    yield F.conv_transpose2d(images, kernel)
    statistics = torch.zeros(4, dtype=dtype), torch.ones(4, dtype=dtype)
    yield F.batch_norm(images.contiguous(memory_format=torch.channels_last), *statistics, training=True)
    yield F.batch_norm(images, *statistics, x[1, :4], x[2, :4])
    yield F.group_norm(images, 2, x[1, :4], x[2, :4])
    yield F.rms_norm(x, (64,))
    yield F.scaled_dot_product_attention(images, images * 3, images, is_causal=True)
    yield F.interpolate(images, scale_factor=1.7, mode="bilinear")
    yield F.avg_pool2d(images, 3, 1)
    yield F.max_pool2d(images, 3, 1)
    yield F.cross_entropy(x, x.argmax(1), label_smoothing=0.1)
    yield F.logsigmoid(x)


def edges(x, dtype):
    plain = x.detach()
    yield torch.nextafter(plain, plain + 1)
    yield (plain.float().view(torch.int32) ^ 1).view(torch.float32)
    yield x.half().to(dtype)
    yield plain.to(torch.float8_e4m3fn).to(dtype)
    yield F.threshold(torch.full_like(x, 0.1) + x * 0, 0.1, 5)
    yield (x * 10).floor()
    yield torch.remainder(x, 0.1)
    yield F.dropout(x)
    yield torch.rand_like(x)
    yield x.topk(3).values
    yield torch.nan_to_num(plain / 0)
    yield (plain * 1e3).exp()
    yield torch.linspace(-1, 1, 101, dtype=dtype)
    yield torch.linalg.eigh(plain.float()).eigenvectors


torch.manual_seed(0)
model = torch.nn.Linear(64, 64)
optimizers = [
    torch.optim.AdamW([model.weight], fused=True),
    torch.optim.RMSprop([model.bias], foreach=True, centered=True),
]
for _ in range(1):
    hidden = model(torch.randn(64, 64))
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float64):
        operand = hidden.detach().to(dtype).requires_grad_()
        for group in (cancelling, long, layers, edges):
            for result in group(operand, dtype):
                if result.requires_grad:
                    torch.autograd.grad(result, operand, torch.ones_like(result), retain_graph=True)
    hidden.square().mean().backward()
    for optimizer in optimizers:
        optimizer.step()
