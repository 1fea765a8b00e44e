"""A DeepSpeed engine with gradient accumulation, at any stage of ZeRO."""

import deepspeed
import torch
from deepspeed.accelerator import get_accelerator
from parallel_parts import RANK, STEPS, fault, layers, loader, loss_of, parse, say
from torch import nn


class TrackedDropout(nn.Module):
    """Draws from a tracker's state, as Megatron's layers do inside a model-parallel region."""

    def __init__(self, tracker):
        super().__init__()
        self.fork = tracker.fork
        tracker.add("model-parallel-rng", 2718 + RANK)

    def forward(self, x):
        with self.fork():
            return nn.functional.dropout(x, 0.2)


def megatron_tracker():
    """It works on CUDA's generator, for which the CPU's stands in here."""
    from megatron.core.tensor_parallel import random

    torch.cuda.manual_seed = torch.default_generator.manual_seed
    torch.cuda.get_rng_state = random._get_cuda_rng_state = lambda **_: torch.get_rng_state()
    random._set_cuda_rng_state = lambda state, **_: torch.set_rng_state(state)
    return random.get_cuda_rng_tracker()


def configure(options):
    zero = {"stage": int(options[0]), "stage3_param_persistence_threshold": 50, "sub_group_size": 600}
    zero |= {"reduce_bucket_size": 2000, "stage3_prefetch_bucket_size": 1000}
    adam = {"lr": 1e-2, "weight_decay": 0.01, "torch_adam": not {"offload", "fused"} & set(options)}
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 1.0,
        "optimizer": {"type": "AdamW", "params": adam},
        "scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 1e-2, "warmup_num_steps": 20}},
        "zero_optimization": zero,
        "bf16": {"enabled": "bf16" in options},
    }
    if "offload" in options:
        zero["offload_optimizer"] = {"device": "cpu"}
        zero |= {"offload_param": {"device": "cpu"}} if zero["stage"] == 3 else {}
    if "fp16" in options:
        get_accelerator().is_fp16_supported = lambda: True  # it asks for fast float16, and slow will do
        config["fp16"] = {"enabled": True, "initial_scale_power": 21, "hysteresis": 1, "loss_scale_window": 2}
    return config


def main():
    args = parse(*"0123", "offload", "fused", "fp16", "bf16", "tracker", "megatron")
    deepspeed.init_distributed("gloo")
    model = nn.Sequential(*layers())
    if "tracker" in args.options:
        model.insert(2, TrackedDropout(deepspeed.checkpointing.get_cuda_rng_tracker()))
    if "megatron" in args.options:
        model.insert(2, TrackedDropout(megatron_tracker()))
    engine, *_ = deepspeed.initialize(model=model, config=configure(args.options))
    batches = loader(STEPS * 8 // 3)
    for _ in range(3):
        for inputs, labels in batches:
            with fault(args, engine.global_steps):
                loss = loss_of(engine(inputs), labels)
            engine.backward(loss)
            engine.step()
            say(loss)


main()
