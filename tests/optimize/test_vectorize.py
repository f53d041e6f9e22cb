import functools
import gc
import itertools
import random
import tracemalloc
import types
import warnings
import weakref

import numpy as np
import pytest

import headrace as hr
from headrace.core.chunks import Array, Rows, from_batch
from headrace.ops.calls import call
from headrace.optimize.vectorize import Vectorizer, shortcut, vectorize

from conformance import operator, source
from support import Spy, ints, plain, results, run_python

NUMBERS = np.arange(6)
IMAGES = np.arange(3 * 3 * 3, dtype=np.uint8).reshape(3, 3, 3)
RECORDS = {"x": NUMBERS / 4, "y": NUMBERS, "name": np.array(list("abcdef"), object)}
MEAN = np.array([1, 2, 3], np.float32)
SETTINGS = {"scale": 2.5, "shape": (9,), "dtype": np.float32}
CALLS = []


TestMap = operator(lambda ds: ds.map(lambda e: (e["x"] * 2 + e["id"], e["x"], e)))
TestRunningAhead = source(lambda _: hr.Dataset.range(2000).map(lambda x: x * 2).take(40))
TestFilter = operator(lambda ds: ds.filter(lambda e: e["id"] % 3 != 1))


def assert_vectorized(function, batch, vectorizer=None):
    chunk, vectorizer = from_batch(batch), vectorizer or Vectorizer(function)
    found = vectorizer(chunk)
    assert vectorizer.remark() == "vectorized"
    assert plain(found.rows()) == plain([call(function, row) for row in chunk.rows()])


def scale(x, by=2, *, plus=0):
    return x * by + plus


def edit(record):
    record["x"] = record["x"] * 2
    del record["y"]
    return record.pop("x"), record


def normalize_in_steps(image):
    image = image.astype(np.float32)
    image /= 255
    red, green, blue = image.T
    return {"gray": (red + green + blue) / 3, "corner": image[0, 0]}


class Scaler:
    def __init__(self, by):
        self.by = by

    def times(self, x):
        return x * self.by

    def __call__(self, x):
        return self.times(x) + 1


@pytest.mark.parametrize(
    ("function", "batch"),
    [
        (lambda x: x * 3 + 1, NUMBERS),
        (lambda x: (x / 2) ** 2, NUMBERS),
        (lambda x: np.where(x > 2, x, -1), NUMBERS),
        (lambda x: np.eye(6, dtype=np.float32)[x], NUMBERS),
        (lambda x: (x, 1, "text", None, MEAN), NUMBERS),
        (lambda x: x + MEAN, NUMBERS[:3]),
        (lambda x, y: (x.astype(np.float32) / 256 - 0.5, y), (IMAGES, NUMBERS[:3])),
        (lambda x, y: x * y, (IMAGES, NUMBERS[:3])),
        (lambda *parts: parts[::-1], (IMAGES, NUMBERS[:3])),
        (lambda x: (x - MEAN) / [2, 4, 8], IMAGES),
        (lambda x: np.clip(x, 2, 9)[1:, ::-1].reshape(x.shape[0], -1), IMAGES),
        (lambda x: x.reshape(SETTINGS["shape"]).astype(SETTINGS["dtype"]) * len(x), IMAGES),
        (lambda x: (x.sum(axis=0), x.max(), x - x.mean(), x.argmax(-1)), IMAGES),
        (lambda x: x.astype("float32").transpose(1, 0), IMAGES),
        (normalize_in_steps, IMAGES),
        (lambda e: (np.stack([e["x"], e.get("y")]), e["name"]), RECORDS),
        (lambda e: {**e, "x": np.log1p(e["x"])}, RECORDS),
        (lambda e: dict(e, y=-e["y"]), RECORDS),
        (edit, RECORDS),
        (lambda x: scale(scale(x), plus=x, by=3), NUMBERS),
        (functools.partial(scale, by=5, plus=0.5), NUMBERS),
        (functools.partial(np.multiply, 3), NUMBERS),
        (np.sqrt, NUMBERS),
        (Scaler(4), NUMBERS),
        (Scaler(4).times, NUMBERS),
    ],
)
def test_what_users_write_is_vectorized(function, batch):
    assert Vectorizer(function).remark().startswith("vectorized where")
    assert_vectorized(function, batch)


def count_in_global(x):
    global COUNT
    COUNT = 1
    return x


def add_to_captured(x):
    mean = MEAN
    mean += 1
    return x


def guarded(x):
    try:
        return 1 // x
    except Exception:
        return x


class Sneaky:
    @property
    def by(self):
        CALLS.append("by")
        return 2

    def __getattr__(self, name):
        CALLS.append(name)
        return 2

    def __rmul__(self, other):
        CALLS.append("*")
        return other


SNEAKY, COUNTER, RNG = Sneaky(), itertools.count(), np.random.default_rng(0)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x if x > 2 else -x, "branches"),
        (lambda x: 0 < x < 3, "branches"),
        (lambda x: x is None, "uses the instruction IS_OP"),
        (lambda x: f"{x}", "formats text"),
        (lambda x: int(x) * 2**70, "calls `int` on an element"),
        (lambda x: print(x), "calls `print`"),
        (lambda x: x.tobytes(), "uses `.tobytes`"),
        (lambda x: CALLS.append(x), "uses `.append` of a captured list"),
        (lambda x: x + next(COUNTER), "calls `next`"),
        (lambda x: x + random.random(), "calls `random`"),
        (lambda x: x + random.randrange(9), "calls `randrange`, which"),
        (lambda x: x + np.random.rand(), "calls `rand`"),
        (lambda x: x + RNG.random(), "uses `.random` of a captured Generator"),
        (lambda x: x * SNEAKY.by, "uses `.by` of a captured Sneaky"),
        (lambda x: x * SNEAKY.other, "uses `.other` of a captured Sneaky"),
        (lambda x: x * SNEAKY, "uses a captured Sneaky"),
        (lambda x: x + np.add(MEAN, 1, MEAN), "calls `add` with arguments that are not known"),
        (lambda x: x + MEAN.clip(0, 1, out=MEAN), "calls `clip` with arguments that are not known"),
        (count_in_global, "assigns to a global"),
        (add_to_captured, "changes a value in place"),
        (guarded, ""),
    ],
)
def test_anything_else_is_declined_without_being_run(function, reason):
    CALLS.clear()
    vectorizer, expected = Vectorizer(function), f"not vectorized: the function {reason}"
    assert vectorizer.remark().startswith(expected)
    assert vectorizer(Array(NUMBERS)) is None
    assert vectorizer.remark().startswith(expected)
    assert (CALLS, MEAN.tolist()) == ([], [1, 2, 3])


@pytest.mark.parametrize(
    ("function", "chunk", "reason"),
    [
        (lambda x: x * 2, Rows([2**62, 1]), "not columns"),
        (lambda x: x * 2, Array(NUMBERS * 1j), "not columns"),
        (lambda e: e["name"] * 2, from_batch(RECORDS), "not columns"),
        (lambda x: x * 2, Array(np.zeros((2, 300, 300))), "too large"),
        (lambda x: [x, x], Array(NUMBERS), "returns a list"),
        (lambda x: (1, 2) * x, Array(NUMBERS), "other than NumPy"),
        (lambda x, y: x, Array(NUMBERS), "is given no `y`"),
        (lambda x: x.sum(), Array(IMAGES / 2), "order of the values"),
        (lambda x: x**2, Array(NUMBERS.astype(np.float32)), "round unlike arrays"),
        (lambda x: np.exp(x[::-1]), Array(IMAGES / 2), "round differently"),
        (lambda x: x * 2**62, Array(NUMBERS), "overflow"),
        (lambda x: 1 // x, Array(NUMBERS), "divide by zero"),
        (lambda x: x.astype(np.uint8), Array(NUMBERS - 2.0), "cannot hold"),
        (lambda x: x + -x, Array(np.array([1, np.nan])), "two NaNs"),
        (lambda x: np.maximum(x, 0), Array(np.array([1, -0.0])), "-0.0"),
    ],
)
def test_some_reasons_depend_on_the_elements(function, chunk, reason):
    vectorizer = Vectorizer(function)
    assert vectorizer(chunk) is None
    assert reason in vectorizer.remark()


def test_explain_tells_some_of_those_reasons_from_the_plan(capsys):
    def remark(dataset):
        dataset.explain()
        return " ".join(capsys.readouterr().out.split())

    def center(x):
        return x - x.mean()

    images = hr.Dataset.from_tensor_slices(IMAGES)
    assert "vectorized where" in remark(images.map(center))
    assert "order of the values" in remark(hr.Dataset.from_tensor_slices(IMAGES / 2).map(center))
    assert "not columns" in remark(images.batch(2).map(center))
    assert "not columns" in remark(hr.Dataset.from_list(["a"]).map(scale))
    assert "one NumPy scalar" in remark(images.filter(center))
    spy = Spy()
    assert "vectorized where" in remark(images.map(spy).map(center))
    assert not spy.calls


def test_it_rests_while_chunks_are_too_short_to_gain():
    vectorizer, short, long = Vectorizer(scale), Array(NUMBERS[:1]), Array(np.arange(1000))
    assert [vectorizer(short) is None for _ in range(100)][::99] == [False, True]
    assert "few elements at a time" in vectorizer.remark()
    assert all(vectorizer(chunk) for chunk in [long, *[short] * 10] * 10)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.abs(x).astype(np.float32), True),
        (lambda x: x * SETTINGS["scale"], False),
        (lambda x: scale(x), False),
        (scale, False),
        (functools.partial(np.add, MEAN[0]), False),
        (Scaler(2), False),
        (Spy(), False),
    ],
)
def test_only_functions_that_capture_nothing_may_run_ahead(function, expected):
    mapped = Vectorizer(function, source=hr.Dataset.range(6)._plan)
    after = Vectorizer(
        np.sign, source=hr.Dataset.range(6).map(function)._plan.changed(shortcut=mapped)
    )
    assert not after.may_run_ahead()
    mapped(Array(NUMBERS))
    after(Array(NUMBERS))
    assert (mapped.may_run_ahead(), after.may_run_ahead()) == (expected, expected)


def test_a_loop_over_single_elements_is_computed_ahead_only_where_nobody_can_tell():
    def read_after_100(dataset):
        with iter(dataset) as numbers:
            assert ints(itertools.islice(numbers, 100)) == list(range(0, 200, 2))
            return numbers.profile().stages[-1].elements

    factor, numbers = 2, hr.Dataset.range(5000)
    doubled = numbers.map(lambda x: x * 2)
    assert read_after_100(doubled) > 100
    assert read_after_100(numbers.map(lambda x: x * factor)) == 100
    assert read_after_100(doubled.apply(hr.set_stats_aggregator(hr.StatsAggregator()))) == 100


@pytest.mark.parametrize("finish", [lambda ds: ds, lambda ds: ds.filter(bool)])
def test_results_computed_ahead_stay_out_of_a_checkpoint(finish):
    numbers = hr.Dataset.range(1, 5000)
    first = iter(finish(numbers.map(lambda x: x * 2)))
    results(first, 100)
    second = iter(finish(numbers.map(lambda x: x * 3)))
    second.load_state_dict(first.state_dict())
    assert ints(second) == list(range(303, 15000, 3))


def test_a_failure_that_is_computed_ahead_arrives_in_position():
    with np.errstate(divide="raise"):
        found = ints(hr.Dataset.range(-700, 700).map(lambda x: 1000 // x))
    assert found == [1000 // x if x else FloatingPointError for x in range(-700, 700)]


def test_a_change_between_batches_applies_from_the_next_element():
    offset = 0
    dataset = hr.Dataset.range(1000).map(lambda x: x + offset).filter(lambda x: x % 2 == 0)
    with iter(dataset.batch(100)) as batches:
        assert next(batches).tolist() == list(range(0, 200, 2))
        offset = 1000
        assert next(batches).tolist() == list(range(1200, 1400, 2))


@pytest.mark.parametrize("length", [lambda e: len(e["t"]), lambda e: e["t"].shape[0]])
def test_the_length_of_a_ragged_feature_is_a_python_int(length):
    batch = {"t": hr.Ragged(np.arange(5), [0, 2, 2, 5])}
    assert_vectorized(length, batch)
    assert Vectorizer(lambda e: length(e) * 2**62)(from_batch(batch)) is None


def test_a_predicate_must_give_a_scalar():
    dataset = hr.Dataset.from_tensor_slices(IMAGES).filter(lambda x: x > 1)
    assert ints(dataset) == [ValueError] * 3
    dataset = hr.Dataset.range(5).filter(lambda x: np.where(x > 2, 0.5, 0)).batch(9)
    assert ints(dataset) == [[3, 4]]


def test_a_captured_value_may_change_between_chunks():
    def function(x):
        return helper(x) * factor + options.offset + table["bias"]

    factor, helper = 2, scale
    options, table = types.SimpleNamespace(offset=1), {"bias": np.zeros(2)}
    check = functools.partial(assert_vectorized, function, NUMBERS, Vectorizer(function))
    check()
    for factor in 3, 0.5, np.float32(2), np.arange(2), True:  # noqa: B007
        check()
    options.offset = -1
    check()
    table["bias"] += 1
    check()
    table["bias"].resize((2, 1), refcheck=False)
    check()
    helper = functools.partial(scale, by=7)
    check()


def test_code_defaults_and_globals_may_change_too():
    namespace = {"SHAPE": (9,)}
    function = eval("lambda x, by=2: abs(x.reshape(SHAPE)) * by", namespace)
    check = functools.partial(assert_vectorized, function, IMAGES, Vectorizer(function))
    check()
    namespace["SHAPE"] = (1, 9)
    check()
    namespace["abs"] = np.sign
    check()
    function.__defaults__ = (0.5,)
    check()
    function.__code__ = (lambda x, by: x - by).__code__
    check()


def test_a_name_that_appears_later_lifts_a_refusal():
    namespace = {}
    function = eval("lambda x: x * later", namespace)
    vectorizer = Vectorizer(function)
    assert vectorizer(Array(NUMBERS)) is None
    namespace["later"] = 2
    assert_vectorized(function, NUMBERS, vectorizer)


def test_closures_of_one_code_share_a_proof(monkeypatch):
    proofs, prove = [], shortcut.prove
    monkeypatch.setattr(shortcut, "prove", lambda *args: proofs.append(1) or prove(*args))
    for start in range(100):
        assert_vectorized((lambda n: lambda x: x + n)(start), NUMBERS)
    assert len(proofs) == 1
    for stop in range(1, 100):
        Vectorizer((lambda n: lambda x: x[:n])(stop))(Array(IMAGES))
    assert len(proofs) < 10


def test_a_proof_keeps_no_captured_value_alive():
    table = np.arange(6.0)
    function, watcher = (lambda t: lambda x: (t[x] + t[::-1], t))(table), weakref.ref(table)
    assert_vectorized(function, NUMBERS)
    del function, table
    gc.collect()
    assert watcher() is None


@pytest.mark.parametrize("borrowed", [False, True])
def test_results_share_no_memory(borrowed):
    def function(x):
        doubled = x * 2
        return x, x, x[1:], np.asarray(x), doubled, doubled, doubled.ravel(), MEAN

    images = IMAGES.copy()
    batch = Vectorizer(function)(Array(images, borrowed)).stack()
    for first, second in itertools.combinations([*batch, images, MEAN], 2):
        assert not np.shares_memory(first, second)


def test_a_long_chunk_keeps_its_intermediates_small():
    ramp = np.arange(4000)
    tracemalloc.start()
    try:
        found = Vectorizer(lambda x: (x + ramp).max())(Array(np.arange(4000)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.stack().tolist() == list(range(3999, 7999))
    assert peak < 16e6


def test_errors_and_warnings_arrive_at_their_own_element():
    divided = hr.Dataset.range(-2, 3).map(lambda x: 6 // x).batch(2)
    doubled = hr.Dataset.range(4).map(lambda x: x * 2**62 // 2**62).batch(2)
    with warnings.catch_warnings(action="error"):
        assert ints(divided) == [[-3, -6], RuntimeWarning, [6, 3]]
        assert ints(doubled) == [[0, 1], RuntimeWarning, RuntimeWarning]
    (error, _) = results(hr.Dataset.range(4).map(lambda x: MEAN[x]).batch(4))
    assert isinstance(error, IndexError)
    assert "element 3" in error.__notes__[0]


def test_only_plain_maps_and_filters_are_rewritten():
    numbers = hr.Dataset.range(3)
    done = vectorize(numbers.map(scale)._plan)
    for node in numbers._plan, numbers.map(scale, vectorized=True)._plan, done:
        assert vectorize(node) is node


def test_a_function_needs_no_source():
    code = """
        import numpy as np
        from headrace.core.chunks import Array
        from headrace.optimize.vectorize import Vectorizer
        print(Vectorizer(lambda x: x * 3 + 1)(Array(np.arange(3))).stack())
    """
    assert run_python(code) == "[1 4 7]\n"
