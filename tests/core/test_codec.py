import datetime
import typing
import uuid
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import msgpack
import numpy as np
import pytest

import headrace as hr
from headrace.core import chunks
from headrace.core.codec import Encoder, decode

from support import plain


class Point(typing.NamedTuple):
    x: int
    y: int


def _stored(value, allow_pickle=False):
    return msgpack.unpackb(msgpack.packb(Encoder(allow_pickle).encode(value, owner="buffer")))


def _round_trip(value, allow_pickle=False):
    return decode(_stored(value, allow_pickle), allow_pickle)


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 0, -(2**63), 2**64 - 1, 2**64, -(10**40), -0.0, float("nan"), 1 + 2j),
        *("", "é\ud800\0", b"\0", bytearray(b"a"), Path("a/b")),
        *([], ["pickle", b""], (1, [2, ()]), {3}, frozenset({(1, "a")}), deque([1], maxlen=3)),
        *({2: 1, (0, None): 2}, OrderedDict(b=1, a=2), Counter("aab"), Point(1, 2)),
        *(np.float16(1.5), np.uint64(2**64 - 1), np.True_, np.datetime64("2020-01-01")),
        *(np.array(3), np.zeros((0, 2), np.int8), np.arange(6, dtype=">i4").reshape(2, 3).T),
        np.array([(1, 2.0)], [("a", "i4"), ("b", "f8")]),
        np.array([[b"a\0", "b"], [None, 1]], object),
        np.ma.array([1, 2], mask=[False, True]),
        hr.Ragged(hr.Ragged([1, 2, 3], [0, 1, 3]), [0, 0, 2]),
    ],
    ids=ascii,
)
def test_a_value_comes_back_with_its_types(value):
    restored = _round_trip(value)
    assert type(restored) is type(value)
    assert plain(restored) == plain(value)


def test_an_array_comes_back_writable():
    assert _round_trip(np.broadcast_to(1, 3)).flags.writeable


def test_a_defaultdict_keeps_a_builtin_factory():
    restored = _round_trip(defaultdict(list, a=[1]))
    assert (restored["a"], restored["b"]) == ([1], [])
    with pytest.raises(hr.FailedPreconditionError, match="defaultdict"):
        _stored(defaultdict(lambda: 1))


def test_a_named_tuple_whose_class_is_gone_keeps_its_fields():
    stored = _stored(namedtuple("Pair", "left right")(1, 2))
    stored[1] = "a_module_that_must_not_be_imported"
    assert decode(stored, allow_pickle=False)._asdict() == {"left": 1, "right": 2}


def test_a_sparse_array_comes_back():
    matrix = pytest.importorskip("scipy.sparse").coo_array(np.eye(3, dtype=np.float32))
    assert plain(_round_trip(matrix)) == plain(matrix)


def test_a_tensor_comes_back():
    torch = pytest.importorskip("torch")
    for tensor in torch.arange(6).reshape(2, 3).T, torch.tensor(1.5, dtype=torch.bfloat16):
        torch.testing.assert_close(_round_trip(tensor), tensor)
    assert _round_trip(torch.zeros(0, 2)).shape == (0, 2)


@pytest.mark.parametrize(
    "chunk",
    [
        chunks.Rows([1, "a"]),
        chunks.from_batch({"x": np.eye(2), "r": (hr.Ragged([1, 2, 3], [0, 0, 3]),)}),
        chunks.Batches(chunks.Array(np.arange(4)), 2),
        chunks.Traced.of(chunks.Blobs.of([b"a", b""]), "file", 7),
        chunks.Flawed(chunks.Array(np.arange(2)), {1: chunks.Failure(KeyError(1))}),
    ],
    ids=lambda chunk: type(chunk).__name__,
)
def test_a_chunk_keeps_its_form(chunk):
    restored = _round_trip(chunk)
    assert (restored.form, restored.origin(0)) == (chunk.form, chunk.origin(0))
    assert list(restored.failures) == list(chunk.failures)
    assert plain(restored.good.rows()) == plain(chunk.good.rows())


def test_spans_are_saved_without_the_rest_of_their_buffer():
    picked = chunks.Blobs.of([b"a", bytes(10_000), b"b"]).take(np.array([2, 0]))
    assert len(msgpack.packb(_stored(picked))) < 200
    assert _round_trip(picked).rows() == [b"b", b"a"]


def test_a_failure_comes_back_as_an_error_with_its_text_and_notes():
    error = KeyError("label")
    error.add_note("At element 3.")
    restored = _round_trip(_round_trip(chunks.Failure(error, from_reader=True)))
    assert (type(restored.error), str(restored.error)) == (hr.Error, "KeyError: 'label'")
    assert (restored.error.__notes__, restored.from_reader) == (["At element 3."], True)


def test_a_window_is_saved_but_no_other_dataset():
    window = hr.Dataset.range(3).window(3).peek()
    assert list(_round_trip(window)) == [0, 1, 2]
    with pytest.raises(hr.FailedPreconditionError, match="Dataset"):
        _stored(window.batch(2))


def test_pickle_needs_consent_both_to_save_and_to_restore():
    with pytest.raises(
        hr.FailedPreconditionError, match=r"Fraction that stage buffer.*allow_pickle"
    ):
        _stored([Fraction(1, 3)])
    with pytest.raises(hr.FailedPreconditionError, match="allow_pickle"):
        decode(_stored([Fraction(1, 3)], allow_pickle=True), allow_pickle=False)
    assert _round_trip([Fraction(1, 3)], allow_pickle=True) == [Fraction(1, 3)]
    with pytest.raises(hr.FailedPreconditionError, match="function that stage buffer holds: "):
        _stored(lambda: 1, allow_pickle=True)


def test_the_values_of_table_readers_need_no_pickle():
    ambiguous = datetime.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    values = [ambiguous, ambiguous.astimezone(datetime.UTC), ambiguous.date(), ambiguous.time()]
    values += [datetime.timedelta(-1, 2, 3), Decimal("1.10"), uuid.UUID(int=7)]
    dataset = hr.Dataset.range(7).map(values.__getitem__).shuffle(7, seed=0)
    first, second = iter(dataset), iter(dataset)
    next(first)
    second.load_state_dict(first.state_dict())
    assert list(map(repr, second)) == list(map(repr, first))
