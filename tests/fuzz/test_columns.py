"""Elements that travel or stack as columns must behave as the plain rows that they stand for."""

from functools import partial

import numpy as np
import pytest

import headrace as hr
from headrace.core.chunks import Ownership, Rows, concat
from headrace.core.padding import Padding
from headrace.core.stacking import stack
from headrace.runtime.processes.columns import in_columns
from headrace.runtime.processes.pickling import Packer, unpack

import fuzzing
from support import plain

# Casting an empty array warns as well.
pytestmark = [*fuzzing.marks, pytest.mark.filterwarnings("ignore:Casting complex values")]

DTYPES = ["bool", "uint8", "int8", "uint16", "int32", "int64", "float16", "float32", "complex64"]


def _arrays(rng, count):
    """Mostly alike, so that one odd array at a time meets each shortcut."""
    dtypes = [rng.choice(DTYPES)] * 12 + rng.sample(DTYPES, rng.randint(0, 1))
    shape = [rng.randint(0, 3) for _ in range(rng.randint(0, 3))]
    uneven = rng.choice([0, 0, 0.1, 1])
    arrays = []
    for _ in range(count):
        sizes = shape.copy()
        if sizes and rng.random() < uneven:
            sizes[rng.choice([0] * 9 + [-1])] = rng.randint(0, 4)
        sizes += [1] * (rng.random() < 0.01)
        start = rng.choice([0, 100, 2**24 + 1])
        with np.errstate(all="ignore"):
            array = np.arange(start, start + np.prod(sizes, dtype=int)).astype(rng.choice(dtypes))
        arrays.append(array.reshape(sizes[::-1]).T if rng.random() < 0.2 else array.reshape(sizes))
    return arrays


def _outcome(make):
    try:
        return plain(make())
    except hr.InvalidArgumentError:
        return "refused"


def _sent(items):
    parcel = Packer(reply=True).pack(in_columns(Rows(items, Ownership.RETURNED)))
    return unpack(list(map(bytearray, parcel)))


def pieces(rng, convert=np.asarray):
    items = list(map(convert, _arrays(rng, rng.randint(2, 12))))
    items = list(map(rng.choice([lambda x: x, lambda x: (x, 1), lambda x: {"x": x}]), items))
    cut, start = rng.randrange(1, len(items)), rng.randrange(len(items))
    stop = rng.randint(start + 1, len(items))
    found = concat([_sent(items[:cut]), _sent(items[cut:])]).slice(start, stop)
    found = unpack(Packer().pack(found)) if rng.random() < 0.3 else found
    expected = Rows(items[start:stop]).lend()
    for use in [
        lambda chunk: chunk.rows(),
        lambda chunk: chunk.stack(),
        lambda chunk: chunk.take(np.array([chunk.length - 1, 0])).stack(),
        lambda chunk: Padding(None, None).stack(chunk).rows(),
    ]:
        assert _outcome(partial(use, found.lend())) == _outcome(partial(use, expected))


def test_arrays_from_a_worker():
    fuzzing.fuzz(pieces, rounds=1500)


def test_tensors_from_a_worker_and_in_a_batch():
    torch = pytest.importorskip("torch")

    def tensors(rng):
        arrays = _arrays(rng, rng.randint(1, 8))
        assert _outcome(lambda: stack(list(map(torch.tensor, arrays)))) == _outcome(
            lambda: stack(arrays)
        )
        pieces(rng, torch.tensor)

    fuzzing.fuzz(tensors, rounds=500)
