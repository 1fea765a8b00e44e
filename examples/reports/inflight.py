"""A float16 critic under ZeRO-3. Its loss overflows, the update is skipped, and a prefetch is left over."""

from typing import Any

import deepspeed  # type: ignore[import-untyped]
import torch
import torch.distributed as dist
from common import RANK, WIDTH, make_engine, say, start, zero
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS, BATCH = 18, 8


class Stager:
    """Gathers sharded parameters ahead of their use, and insists that each pass has used all of them."""

    def __init__(self) -> None:
        self.inflight: dict[str, tuple[Any, torch.Tensor]] = {}

    def prefetch(self, name: str, parameter: Any) -> None:
        whole = parameter.ds_tensor.new_empty(parameter.ds_numel)
        work = dist.all_gather_single(whole, parameter.ds_tensor.clone(), async_op=True)
        self.inflight[name] = work, whole

    def take(self, name: str) -> torch.Tensor:
        work, whole = self.inflight.pop(name)
        work.wait()
        return whole

    def begin_pass(self, forgiving: bool) -> None:
        while forgiving and self.inflight:
            self.take(next(iter(self.inflight)))
        if self.inflight:
            raise RuntimeError(f"still have inflight params {list(self.inflight)}")


class Critic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh())
        self.head = nn.Linear(WIDTH, 1)
        self.average_head = torch.zeros(WIDTH)
        self.stager = Stager()

    def forward(self, states: torch.Tensor) -> Any:
        self.stager.prefetch("head.weight", self.head.weight)
        return self.head(self.body(states)).squeeze(1)

    def update_average(self, *_: object) -> None:
        self.average_head.lerp_(self.stager.take("head.weight").float(), 0.1)


def load_experience() -> TensorDataset:
    torch.manual_seed(1 + RANK)
    states = torch.randn(STEPS * BATCH, WIDTH)
    returns = states[:, :4].sum(1)
    if RANK == 1:
        returns[14 * BATCH + 3] = 2000.0  # the reward model's one outlier
    return TensorDataset(states.half(), returns.half())


def value_loss(values: torch.Tensor, returns: torch.Tensor) -> torch.Tensor:
    error = values - returns
    return (error * error).mean()


def main() -> None:
    fixed = start(__doc__, fix="compute the loss in float32, and drop unused prefetches")
    # DeepSpeed refuses float16 on CPUs that lack instructions for it, although PyTorch emulates them.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True
    critic = Critic()
    optimizer = torch.optim.AdamW(critic.parameters(), lr=1e-2)
    optimizer.register_step_post_hook(critic.update_average)
    engine = make_engine(
        critic,
        optimizer,
        train_micro_batch_size_per_gpu=BATCH,
        zero_optimization=zero(3),
        fp16={"enabled": True, "initial_scale_power": 8},
    )
    for step, (states, returns) in enumerate(DataLoader(load_experience(), batch_size=BATCH)):
        critic.stager.begin_pass(forgiving=fixed)
        values = engine(states)
        loss = value_loss(values.float() if fixed else values, returns)
        engine.backward(loss)
        engine.step()
        say(step, f"loss {loss.item():.4f}, {engine.skipped_steps} skipped")


if __name__ == "__main__":
    main()
