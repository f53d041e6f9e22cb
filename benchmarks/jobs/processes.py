"""Work in worker processes: a pure-Python tokenizer, and a function that makes large arrays."""

import multiprocessing
import random
import string
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.job import Job

LINES = 30_000
IMAGES = 4_096
BATCH = 64

_PIECES = [*string.ascii_lowercase, *(a + b for a in "etaoinshr" for b in string.ascii_lowercase)]
_VOCABULARY = {piece: number for number, piece in enumerate(_PIECES, 1)}


def lines():
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_letters, k=rng.randint(2, 9))) for _ in range(5000)]
    return [" ".join(rng.choices(words, k=rng.randint(10, 60))) for _ in range(LINES)]


def tokenize(line):
    """Greedy longest match, as in WordPiece."""
    tokens = []
    for word in line.lower().split():
        start = 0
        while start < len(word):
            end = len(word)
            while word[start:end] not in _VOCABULARY:
                end -= 1
            tokens.append(_VOCABULARY[word[start:end]])
            start = end
    return np.array(tokens, np.int32)


def pad(rows):
    batch = np.zeros((len(rows), max(map(len, rows))), np.int32)
    for target, row in zip(batch, rows, strict=True):
        target[: len(row)] = row
    return batch


def pad_tensors(rows):
    import torch

    return torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, rows)), batch_first=True)


def image(index):
    """600 KB for next to no work, so that the time is that of the way back."""
    return np.full((3, 224, 224), index, np.float32)


def headrace_tokens(texts):
    import headrace as hr

    return hr.Dataset.from_list(texts).map(tokenize, executor="process").padded_batch(BATCH)


def headrace_images(indices):
    import headrace as hr

    return hr.Dataset.from_list(indices).map(image, executor="process").batch(BATCH)


def _tokenize_and_pad(texts):
    return pad(list(map(tokenize, texts)))


def sketch_tokens(texts):
    """Two forks make whole batches, a few to a trip."""
    batches = [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        yield from pool.map(_tokenize_and_pad, batches, chunksize=8)


class _Mapped:
    def __init__(self, items, function):
        self.items, self.function = items, function

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.function(self.items[index])


def data_loader(items, function, workers, collate=None):
    from torch.utils.data import DataLoader

    context = "fork" if workers else None
    return DataLoader(
        _Mapped(items, function),
        BATCH,
        num_workers=workers,
        collate_fn=collate,
        multiprocessing_context=context,
    )


JOBS = [
    Job(
        "python",
        LINES,
        lines,
        {
            "headrace": headrace_tokens,
            "sketch": sketch_tokens,
            "DataLoader, no workers": lambda texts: data_loader(texts, tokenize, 0, pad),
            "DataLoader, 2 workers": lambda texts: data_loader(texts, tokenize, 2, pad),
            "DataLoader, 2 workers, tensors": lambda texts: data_loader(
                texts, tokenize, 2, pad_tensors
            ),
        },
        target=1.3,
    ),
    Job(
        "large-arrays",
        IMAGES,
        lambda: list(range(IMAGES)),
        {
            "headrace": headrace_images,
            "DataLoader, 2 workers": lambda indices: data_loader(indices, image, 2),
        },
    ),
]
