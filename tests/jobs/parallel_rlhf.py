"""As in RLHF: engines for an actor, a critic and a frozen reference, and generate() between updates."""

import deepspeed
import torch
import transformers
from parallel_parts import STEPS, WORDS, fault, layers, loader, parse, say
from torch import nn


def language_model():
    torch.manual_seed(0)
    sizes = {"vocab_size": WORDS, "n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, activation_function="gelu", bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def engine_for(model, stage, trains):
    zero = {"stage": stage, "stage3_param_persistence_threshold": 50, "reduce_bucket_size": 2000}
    config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": zero}
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2) if trains else None
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def log_probabilities(engine, tokens):
    logits = engine(tokens, use_cache=False).logits[:, :-1]
    return logits.log_softmax(-1).gather(-1, tokens[:, 1:, None]).squeeze(-1)


@torch.no_grad()
def experience(actor, reference, prompts):
    actor.eval()
    lengths = {"min_new_tokens": 3, "max_new_tokens": 3}
    mask = torch.ones_like(prompts)
    tokens = actor.module.generate(prompts, attention_mask=mask, do_sample=True, pad_token_id=0, **lengths)
    old = log_probabilities(actor, tokens)
    actor.train()
    return tokens, old, (tokens[:, 1:] % 2) - 0.1 * (old - log_probabilities(reference, tokens))


def main():
    args = parse()
    deepspeed.init_distributed("gloo")
    actor = engine_for(language_model(), 3, trains=True)
    reference = engine_for(language_model().eval(), 3, trains=False)
    critic = engine_for(nn.Sequential(*layers()), 2, trains=True)
    for prompts, _ in loader(STEPS * 2):
        tokens, old, rewards = experience(actor, reference, prompts)
        for _ in range(2):
            with fault(args, actor.global_steps):
                values = critic(tokens[:, :-1]).mean(-1)
            ratio = (log_probabilities(actor, tokens) - old).exp()
            actor_loss = -(ratio * (rewards - values.detach())).mean()
            actor.backward(actor_loss)
            actor.step()
            critic_loss = (values - rewards).square().mean()
            critic.backward(critic_loss)
            critic.step()
            say(actor_loss + critic_loss)


main()
