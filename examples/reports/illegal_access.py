"""RLHF with a BLOOM actor, whose native cache of keys and values is too small for one long sequence."""

import ctypes

import torch
from common import (
    END,
    PAD,
    RANK,
    WIDTH,
    WORDS,
    address,
    load_kernels,
    make_engine,
    make_prompts,
    reinforce,
    say,
    start,
    zero,
)
from torch import nn
from transformers import BloomConfig, BloomForCausalLM

PROMPT_LENGTHS = ([6, 9, 5, 8, 11, 7, 6, 10, 9, 5], [8, 5, 10, 6, 7, 12, 9, 15, 6, 8])[RANK]
ANSWER, CACHED_TOKENS = 4, 16
kernels = load_kernels()
kernels.cache_create.restype = ctypes.c_void_p


class NativeCache:
    """Keeps each token's projections during generation, in memory that PyTorch knows nothing of."""

    def __init__(self, tokens: int) -> None:
        self.memory = ctypes.c_void_p(kernels.cache_create(tokens * 3 * WIDTH))
        if not self.memory:
            raise MemoryError("no room for the cache")
        self.used = 0

    def append(self, projection: nn.Module, inputs: object, projected: torch.Tensor) -> None:
        if projection.training:
            return
        kernels.cache_append(self.memory, self.used, address(projected), projected.numel())
        self.used += projected.numel()

    def clear(self) -> None:
        self.used = 0


def make_model(cache: NativeCache) -> nn.Module:
    config = BloomConfig(
        vocab_size=WORDS, hidden_size=WIDTH, n_layer=1, n_head=2, pad_token_id=PAD, eos_token_id=END
    )
    model = BloomForCausalLM(config)
    model.get_submodule("transformer.h.0.self_attention.query_key_value").register_forward_hook(cache.append)
    return model


def main() -> None:
    fixed = start(__doc__, fix="size the cache for the longest prompt and its answer")
    cache = NativeCache(max(PROMPT_LENGTHS) + ANSWER if fixed else CACHED_TOKENS)
    actor = make_engine(make_model(cache), zero_optimization=zero(2))
    for step, prompt in enumerate(make_prompts(PROMPT_LENGTHS)):
        say(step, f"prompt of {prompt.shape[1]} tokens")
        actor.eval()
        cache.clear()
        tokens = actor.module.generate(prompt, do_sample=True, min_new_tokens=ANSWER, max_new_tokens=ANSWER)
        reinforce(actor, tokens)


if __name__ == "__main__":
    main()
