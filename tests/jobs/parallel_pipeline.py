"""A DeepSpeed pipeline with a stage on each rank, fed by a generator."""

import deepspeed
import torch
from parallel_parts import STEPS, dataset, fault, layers, loss_of, parse, say


def batches():
    while True:
        yield from zip(*(each.split(4) for each in dataset(28, seed=0).tensors), strict=True)


def main():
    args = parse()
    deepspeed.init_distributed("gloo")
    stages = torch.distributed.get_world_size()
    model = deepspeed.PipelineModule(layers(), stages, loss_fn=loss_of, partition_method="type:Block")
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 3,
        "gradient_clipping": 1.0,
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-2, "torch_adam": True}},
    }
    engine, *_ = deepspeed.initialize(model=model, config=config)
    stream = batches()
    for step in range(STEPS):
        with fault(args, step):
            loss = engine.train_batch(stream)
        say(loss)
        if step % 4 == 0:
            say(engine.eval_batch(batches()))


main()
