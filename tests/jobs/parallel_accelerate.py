"""A loop written for Accelerate, on top of DDP or DeepSpeed."""

import accelerate
import torch
from parallel_parts import STEPS, fault, layers, loader, loss_of, parse, say
from torch import nn


def main():
    args = parse("ddp", "zero2", "zero3")
    way = args.options[0]
    if way == "ddp":
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    else:
        import deepspeed

        deepspeed.init_distributed("gloo")
        plugin = accelerate.DeepSpeedPlugin(zero_stage=int(way[-1]), gradient_accumulation_steps=2)
        plugin.deepspeed_config["zero_optimization"]["stage3_param_persistence_threshold"] = 50
        plugin.deepspeed_config["zero_optimization"]["reduce_bucket_size"] = 2000
        on_cpu = [accelerate.InitProcessGroupKwargs(backend="gloo")]
        accelerator = accelerate.Accelerator(
            deepspeed_plugin=plugin, gradient_accumulation_steps=2, kwargs_handlers=on_cpu
        )
    model = nn.Sequential(*layers())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.8)
    batches = loader(STEPS * 8 * accelerator.num_processes // 3, seed=0)
    model, optimizer, batches, scheduler = accelerator.prepare(model, optimizer, batches, scheduler)
    step = 0
    for _ in range(3):
        for inputs, labels in batches:
            with accelerator.accumulate(model):
                with fault(args, step):
                    loss = loss_of(model(inputs), labels)
                accelerator.backward(loss)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            step += accelerator.sync_gradients
            say(loss)
    accelerator.end_training()


main()
