"""PyTorch's own ways to parallelise: DDP, FSDP2 and DTensor tensor parallelism."""

import contextlib
import gc

import torch
import torch.distributed as dist
from parallel_parts import RANK, STEPS, fault, layers, loader, loss_of, parse, say
from torch import nn


def with_ddp(model):
    """The last bias is each rank's own."""
    nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["4.bias"])
    return nn.parallel.DistributedDataParallel(model)


def with_fsdp(model):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for block in model[1:4]:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def with_tensor_parallelism(model):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for block in model[1:4]:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    torch.manual_seed(1)  # dropout is on activations that all ranks share
    return model


def main():
    ways = {"ddp": with_ddp, "fsdp": with_fsdp, "tensor": with_tensor_parallelism}
    args = parse(*ways, "late_moments")
    way = args.options[0]
    dist.init_process_group("gloo")
    model = ways[way](nn.Sequential(*layers()))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, foreach=False)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.7)
    batches = loader(STEPS * 4 // 3, 0 if way == "tensor" else RANK)
    step = 0
    for _ in range(3):
        for inputs, labels in batches:
            optimizer.zero_grad()
            with fault(args, step):
                for half in (0, 1):
                    with model.no_sync() if way == "ddp" and not half else contextlib.nullcontext():
                        loss = loss_of(model(inputs[half::2]), labels[half::2])
                        loss.backward()
            if "late_moments" in args.options and step < 3:  # as when a loss scaler skips the first updates
                optimizer.zero_grad()
            optimizer.step()
            scheduler.step()
            with torch.no_grad():  # leaves the root of FSDP2 gathered at the loop's top
                say(loss + loss_of(model(inputs), labels))
            step += 1
    del model  # or DDP would end gloo's threads while Python shuts down, which sometimes aborts
    gc.collect()
    dist.destroy_process_group()


main()
