"""Columns that are read straight from Arrow's buffers hold what Arrow's own conversion gives."""

import numpy as np
import pyarrow as pa

from headrace.core.chunks.arrow import dtype_of, nulls_of, numbers_of, to_chunk

import fuzzing

pytestmark = fuzzing.marks

_NUMBERS = [pa.bool_(), pa.int8(), pa.uint64(), pa.float16(), pa.float64(), pa.date32()]
_NUMBERS += [pa.timestamp("ms"), pa.duration("s")]


def _part(rng, column):
    start = rng.randint(0, min(len(column), 20))
    return column[start : rng.randint(start, len(column))]


def trial(rng):
    count, gaps = rng.choice([0, 1, 9, 70, 3000]), rng.choice([0, 0.3, 1])
    generator = np.random.default_rng(rng.getrandbits(32))
    values, mask = generator.integers(100, size=count), generator.random(count) < gaps
    kind = rng.choice(_NUMBERS)
    column = _part(rng, pa.array(values.astype(dtype_of(kind)), kind, mask=mask))
    nulls, found = np.asarray(column.is_null()), numbers_of(column)
    assert nulls_of(column).tolist() == nulls.tolist()
    assert found.dtype == dtype_of(kind)
    np.testing.assert_equal(found[~nulls], column.drop_null().to_numpy(zero_copy_only=False))
    assert np.isnan(found[nulls]).all() if found.dtype.kind == "f" else not found[nulls].any()

    variety = rng.choice([3, 100, 10**6])
    words = [f"é{number}" for number in generator.integers(variety, size=count).tolist()]
    texts = _part(rng, pa.array(words, rng.choice([pa.string(), pa.large_binary()]), mask=mask))
    assert to_chunk(pa.table({"t": texts})).rows() == [{"t": text} for text in texts.to_pylist()]


def test_arrow_columns():
    fuzzing.fuzz(trial, rounds=400)
