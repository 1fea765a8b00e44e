"""A two-stage pipeline whose tokenizer was given a padding token that the embedding has no row for."""

from typing import Any

import deepspeed  # type: ignore[import-untyped]
import torch
from common import WIDTH, WORDS, make_engine, say, start
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS, MICRO_BATCHES, BATCH, LENGTH = 4, 3, 4, 8
ADDED_PAD = WORDS  # a new token gets the first free id
IGNORED = -100


def load_documents() -> TensorDataset:
    tokens = torch.randint(WORDS, (STEPS * MICRO_BATCHES * BATCH, LENGTH + 1))
    tokens[BATCH + 2, 5:] = ADDED_PAD  # one document is short
    labels = tokens.masked_fill(tokens == ADDED_PAD, IGNORED)
    return TensorDataset(tokens[:, :-1], labels[:, 1:])


class Embedding(nn.Module):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self.words = nn.Embedding(rows, WIDTH)
        self.positions = nn.Parameter(torch.zeros(LENGTH, WIDTH))

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.words(tokens) + self.positions


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, batch_first=True)

    def forward(self, hidden: torch.Tensor) -> Any:
        return self.layer(hidden, nn.Transformer.generate_square_subsequent_mask(LENGTH))


def next_token_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=IGNORED)


def main() -> None:
    fixed = start(__doc__, fix="give the embedding a row for the padding token")
    batches = iter(DataLoader(load_documents(), batch_size=BATCH))
    layers = [Embedding(WORDS + 1 if fixed else WORDS), Block(), Block(), nn.Linear(WIDTH, WORDS)]
    model = deepspeed.PipelineModule(layers, 2, loss_fn=next_token_loss, partition_method="uniform")
    engine = make_engine(
        model, train_micro_batch_size_per_gpu=BATCH, gradient_accumulation_steps=MICRO_BATCHES
    )
    for step in range(STEPS):
        loss = engine.train_batch(batches)
        say(step, f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
