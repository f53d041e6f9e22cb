"""Trains a small language model on packed text, with GPT-2's tokenizer.

    pip install ".[torch]" "tokenizers>=1"
    python examples/torch_language_model.py

The text is the language reference that ships with Python.
"""

from pydoc_data.topics import topics

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import nn

import headrace as hr

LENGTH, BATCH_SIZE, WIDTH, STEPS = 64, 2, 32, 20
VOCABULARY, END_OF_TEXT = 50257, 50256


def packed_batches(tokenizer):
    paragraphs = [part for text in topics.values() for part in text.split("\n\n")]

    def tokenize(text):
        return {"tokens": np.array([*tokenizer.encode(" ".join(text.split())).ids, END_OF_TEXT])}

    return (
        hr.Dataset.from_list(paragraphs)
        .global_shuffle(seed=0)
        .repeat()
        .distribute()  # Before `pack` is fine here, since the input never ends.
        .map(tokenize)
        .pack(LENGTH, overlong="truncate")
        .batch(BATCH_SIZE)
        .prefetch()
    )


class LanguageModel(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 4 * WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, vocabulary)

    def forward(self, batch):
        """The loss. A token sees and predicts only its own paragraph, and padding has no loss."""
        tokens, segments = batch["tokens"], batch["tokens_segment_ids"]
        visible = (segments[:, :, None] == segments[:, None, :]).tril()
        hidden = self.tokens(tokens) + self.positions(batch["tokens_positions"])
        hidden = self.layer(hidden, src_mask=~visible)
        scored = (segments[:, 1:] == segments[:, :-1]) & (segments[:, 1:] > 0)
        return nn.functional.cross_entropy(self.head(hidden[:, :-1][scored]), tokens[:, 1:][scored])


def main():
    torch.manual_seed(0)
    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2").compile()
    model = LanguageModel(VOCABULARY)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    for step, batch in enumerate(packed_batches(tokenizer).take(STEPS).to_torch(), 1):
        optimizer.zero_grad()
        (loss := model(batch)).backward()
        optimizer.step()
        if step == 1 or step % 10 == 0:
            padding = (batch["tokens_segment_ids"] == 0).float().mean()
            print(f"step {step}: loss {loss.item():.2f}, {padding:.0%} padding")


if __name__ == "__main__":
    main()
