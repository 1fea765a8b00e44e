"""RLHF under ZeRO-3 that hangs once one rank samples the end of its answer before the other does."""

from typing import Any

import torch
import torch.distributed as dist
from common import END, PAD, WIDTH, WORDS, make_engine, make_prompts, reinforce, reward_of, say, start, zero
from transformers import OPTConfig, OPTForCausalLM

STEPS, PROMPT, ANSWER = 12, 5, 3


def make_actor() -> Any:
    config = OPTConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        ffn_dim=2 * WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=PROMPT + ANSWER,
        pad_token_id=PAD,
        eos_token_id=END,
    )
    return make_engine(OPTForCausalLM(config), zero_optimization=zero(3))


def answer(actor: Any, prompt: torch.Tensor, synced: bool) -> Any:
    """Each token takes a forward pass, in which every rank must help to gather the weights."""
    actor.eval()
    return actor.module.generate(prompt, do_sample=True, max_new_tokens=ANSWER, synced_gpus=synced)


def mean_reward(tokens: torch.Tensor) -> float:
    total = reward_of(tokens)
    dist.all_reduce(total)
    return total.item() / dist.get_world_size()


def main() -> None:
    fixed = start(__doc__, fix="keep every rank in generate() until all have finished")
    actor = make_actor()
    for step, prompt in enumerate(make_prompts([PROMPT] * STEPS)):
        tokens = answer(actor, prompt, synced=fixed)
        say(step, f"answer {tokens[0, PROMPT:].tolist()}")
        say(step, f"mean reward {mean_reward(tokens):.3f}")
        reinforce(actor, tokens)


if __name__ == "__main__":
    main()
