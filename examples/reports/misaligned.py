"""RLHF that generates with a native kernel, whose operand is aligned only for some lengths of prompt."""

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
from transformers import OPTConfig, OPTForCausalLM

PROMPT_LENGTHS = ([8, 4, 8, 12], [7, 8, 5, 4])[RANK]
LONGEST, ANSWER, FLOATS_PER_LOAD = 16, 3, 4
kernels = load_kernels()


class HybridRelu(nn.Module):
    """Trains with PyTorch's operator, and generates with a kernel that the dispatcher never sees."""

    def __init__(self) -> None:
        super().__init__()
        self.workspace = torch.zeros(LONGEST + LONGEST * 2 * WIDTH)
        self.offset = 0

    def lay_out(self, prompt: torch.Tensor, aligned: bool) -> None:
        """The prompt's mask comes first in the workspace, and the activations after it."""
        length = prompt.shape[1]
        self.workspace[:length] = prompt[0] != PAD
        self.offset = length + (-length % FLOATS_PER_LOAD if aligned else 0)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        if self.training:
            return hidden.relu()
        staged = self.workspace[self.offset : self.offset + hidden.numel()].copy_(hidden.flatten())
        kernels.relu_in_place(address(staged), staged.numel())
        return staged.view_as(hidden)


def make_model(activation: nn.Module) -> nn.Module:
    config = OPTConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        ffn_dim=2 * WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=LONGEST,
        pad_token_id=PAD,
        eos_token_id=END,
    )
    model = OPTForCausalLM(config)
    model.set_submodule("model.decoder.layers.0.activation_fn", activation)
    return model


def main() -> None:
    fixed = start(__doc__, fix="round the activations' offset up to 16 bytes")
    activation = HybridRelu()
    actor = make_engine(make_model(activation), zero_optimization=zero(2))
    for step, prompt in enumerate(make_prompts(PROMPT_LENGTHS)):
        say(step, f"prompt of {prompt.shape[1]} tokens")
        actor.eval()
        activation.lay_out(prompt, aligned=fixed)
        tokens = actor.module.generate(prompt, do_sample=True, max_new_tokens=ANSWER)
        reinforce(actor, tokens)


if __name__ == "__main__":
    main()
