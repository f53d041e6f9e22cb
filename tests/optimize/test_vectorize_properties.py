"""Generated functions give the same bits and types on a chunk as they do element by element."""

# ruff: noqa: SIM905

import copy
import itertools
import random
import re
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pytest

import headrace as hr
from headrace.core.chunks import from_batch
from headrace.optimize.vectorize import Vectorizer

from support import results

DTYPES = "bool int8 uint8 int16 int32 uint32 int64 uint64 float16 float32 float64".split()
SHAPES = [(), (), (), (1,), (3,), (3,), (2, 3), (3, 3), (3, 1), (2, 2, 3), (19,)]
NUMBERS = "0 1 2 3 -1 7 255 256 -129 2**31 2**63 2**70 True 0.5 -0.0 0.1 2.0 1e30 1e300".split()
CAPTURED = "ROW GRID COLUMN BYTE SINGLE DOUBLE NAN ZERO_D (1,2,3) [0.5,1.5,2.5]".split()
NAMESPACE = {
    "ROW": np.array([0.25, -3, 7], np.float32),
    "GRID": np.arange(9).reshape(3, 3),
    "COLUMN": np.array([[1.5], [-2.0], [0.0]]),
    "ORDER": np.array([2, 0, 1]),
    "TABLE": np.linspace(-1, 1, 14).reshape(7, 2),
    "BYTE": np.uint8(3),
    "SINGLE": np.float32(0.3),
    "DOUBLE": np.float64(-1.7),
    "NAN": -float("nan"),
    "ZERO_D": np.array(2, np.int16),
}

# `X` is a value that depends on the element, `Y` is any value, `N` a number and `D` a dtype.
ARITHMETIC = [
    *(f"(X {symbol} Y)" for symbol in "+ - * / // % ** & | ^ << >> < <= == != > >=".split()),
    *(f"(Y {symbol} X)" for symbol in "+ - * / // % ** & << < ==".split()),
    *(f"(X ** {exponent})" for exponent in "2 3 0.5 -1 1.7".split()),
    *("(-X)", "(~X)", "abs(X)"),
]
UFUNCS = [
    *(f"np.{name}(X)" for name in "abs ceil floor rint sign sqrt square isnan negative".split()),
    *(f"np.{name}(X)" for name in "exp exp2 expm1 log log1p log10 sin cos tan tanh cbrt".split()),
    *(f"np.{name}(X, Y)" for name in "add multiply divide maximum minimum fmax mod power".split()),
    *("np.power(X, 2)", "np.power(X, 0.5)", "np.logical_and(X, Y)", "np.where(X, Y, Y)"),
    *("np.where(X > 1, X, Y)", "np.clip(X, Y, Y)", "np.clip(X, 0, N)", "X.clip(max=Y)"),
    *("np.round(X)", "X.round(2)"),
]
CASTS = ["X.astype(np.D)", "np.D(X)", "np.asarray(X, np.D)", "np.array([X, X], dtype=np.D)"]
MOVES = [
    *("X[0]", "X[-1]", "X[1:]", "X[::-1]", "X[..., ::2]", "X[None]", "X[:, 1]", "X[[1, 0]]"),
    *("X[ORDER]", "TABLE[X % 7]", "TABLE[X]", "X.T", "X.reshape(-1)", "X.reshape(3, -1)"),
    *("X.ravel()", "X.copy()", "X.squeeze()", "np.flip(X, 0)", "np.roll(X, 1)", "np.tile(X, 2)"),
    *("np.stack([X, X], -1)", "np.concatenate((X, X))", "np.array([X, X])", "(X * X.size)"),
]
REDUCTIONS = [
    f"X.{name}({arguments})"
    for name in "sum mean prod max min any all argmax argmin std".split()
    for arguments in ("", "0", "axis=-1, keepdims=True")
] + ["np.sum(X, axis=(0, 1))", "np.max(X, 0)", "np.cumsum(X)", "(X - X.mean())"]
MUTATIONS = [
    "a += Y",
    "a *= Y",
    "a /= Y",
    "t -= Y",
    "t //= Y",
    "a[0] = N",
    "a[...] = Y",
    "t[:1] += 1",
]


def expression(rng, templates, depth):
    if not depth:
        return rng.choice("ab")
    return filled(rng, rng.choice(rng.choice(templates)), templates, depth - 1)


def filled(rng, template, templates, depth):
    def part(token):
        if token == "X" or (token == "Y" and rng.random() < 0.4):
            return expression(rng, templates, rng.randint(0, depth))
        if token == "Y" and rng.random() < 0.4:
            return rng.choice(CAPTURED)
        if token in ("Y", "N"):
            return f"({rng.choice(NUMBERS[:6] if rng.random() < 0.5 else NUMBERS)})"
        return rng.choice(DTYPES) if token == "D" else token

    return "".join(map(part, re.split(r"\b([XYND])\b", template)))


def pure_function(rng, templates):
    first, second = (expression(rng, templates, rng.randint(1, 3)) for _ in range(2))
    result = rng.choice([first] * 4 + [f"{first}, b", f"{{'u': {first}, 'v': ({second}, a)}}"])
    return f"def function(a, b):\n    return {result}"


def mutating_function(rng, templates):
    alias = rng.choice(["a", "a[...]", "a + 1", "a.astype(np.float32)", "np.asarray(a)", "ROW"])
    change = filled(rng, rng.choice(MUTATIONS), templates, 0)
    return f"def function(a, b):\n    t = {alias}\n    u = t\n    {change}\n    return a, b, u"


def column(rng, length):
    """Small, arbitrary or extreme values, in memory that need not be contiguous."""
    dtype = np.dtype(rng.choice([*DTYPES, "int64", "float32", "float64"]))
    shape, generator = (length, *rng.choice(SHAPES)), np.random.default_rng(rng.getrandbits(32))
    values = generator.uniform(0 if dtype.kind != "f" else 0.1, 5, shape).astype(dtype)
    kind = rng.random()
    if dtype.kind != "b" and kind < 0.15:
        values = np.frombuffer(generator.bytes(values.nbytes), dtype).reshape(shape).copy()
    elif dtype.kind == "f" and kind < 0.3:
        values = generator.choice([0.0, -0.0, np.nan, -np.nan, np.inf, 1, -300], shape).astype(
            dtype
        )
    elif dtype.kind in "if" and kind < 0.5:
        values = generator.normal(0, 30, shape).astype(dtype)
    return rng.choice([values, values, values[::-1], np.asfortranarray(values)])


def bits(value):
    if isinstance(value, Exception):
        return repr(value), value.__notes__
    if isinstance(value, dict):
        return {key: bits(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(bits, value))
    return type(value), value.dtype, value.shape, value.tobytes()


def compiled(source):
    namespace = {"np": np, **copy.deepcopy(NAMESPACE)}
    exec(source, namespace)
    return namespace["function"]


def check(rng, source):
    """Returns whether the function was vectorized, which must then have changed nothing."""
    function, length = compiled(source), rng.choice([1, 2, 3, 3, 40])
    arrays = column(rng, length), column(rng, length)
    before = bits((*arrays, function.__globals__["ROW"]))
    chunk = from_batch(arrays)
    found = Vectorizer(function)(chunk)
    assert bits((*arrays, function.__globals__["ROW"])) == before, source
    if found is None:
        return False
    with warnings.catch_warnings(action="error"):
        expected = [bits(function(*row)) for row in chunk.rows()]
    assert list(map(bits, found.rows())) == expected, (source, arrays)
    return True


@pytest.mark.parametrize(
    ("write", "templates"),
    [
        pytest.param(pure_function, [ARITHMETIC], id="arithmetic"),
        pytest.param(pure_function, [UFUNCS], id="ufuncs"),
        pytest.param(pure_function, [CASTS], id="casts"),
        pytest.param(pure_function, [MOVES], id="moves"),
        pytest.param(pure_function, [REDUCTIONS], id="reductions"),
        pytest.param(pure_function, [ARITHMETIC, UFUNCS, CASTS, MOVES, REDUCTIONS], id="mixed"),
        pytest.param(mutating_function, [ARITHMETIC], id="mutations"),
    ],
)
def test_a_chunk_gives_what_its_elements_would(write, templates):
    rng = random.Random(0)
    vectorized = Counter(check(rng, write(rng, templates)) for _ in range(600))
    assert vectorized[True] > 100


def on_and_off(build):
    return [
        list(map(bits, results(build().with_options(hr.Options(rewrites=rewrites)))))
        for rewrites in (True, False)
    ]


def pipeline(seed):
    rng, templates = random.Random(seed), [ARITHMETIC, UFUNCS, CASTS, MOVES, REDUCTIONS]
    dataset = hr.Dataset.from_tensor_slices((column(rng, 100), column(rng, 100)))
    for _ in range(rng.randint(1, 3)):
        value = expression(rng, templates, rng.randint(1, 2))
        if rng.random() < 0.25:
            dataset = dataset.filter(compiled(f"function = lambda a, b: np.any({value} > 1)"))
        else:
            function = compiled(f"function = lambda a, b: (b, {value})")
            dataset = dataset.map(function, rng.choice([None, None, 2, hr.AUTOTUNE]))
        if rng.random() < 0.2:
            dataset = dataset.shuffle(10, seed=seed)
    return dataset.batch(rng.choice([1, 7, 64]))


@pytest.mark.parametrize("action", ["error", "ignore"])
def test_a_pipeline_gives_the_same_with_rewrites_on_and_off(action):
    with warnings.catch_warnings(action=action):
        for seed in range(150):
            on, off = on_and_off(partial(pipeline, seed))
            assert on == off, seed


@pytest.mark.parametrize("view", ["x.T", "x[::-1]", "x[1:, 1:]", "x.T + 1", "x.ravel()[::-1]"])
def test_a_later_function_sees_the_same_memory_layout(view):
    values = np.random.default_rng(0).normal(size=(50, 20, 20))
    dataset = hr.Dataset.from_tensor_slices(values).map(compiled(f"function = lambda x: {view}"))
    on, off = on_and_off(lambda: dataset.map(lambda x: (x.sum(), np.cbrt(x))).batch(50))
    assert on == off


@pytest.mark.parametrize(
    "effect",
    ["next(counter)", "generator.random()", "dice.randrange(9)", "(calls.append(1) or len(calls))"],
)
def test_a_function_with_state_is_called_for_every_element(effect):
    def build(source):
        function = compiled(source)
        function.__globals__.update(
            counter=itertools.count(),
            generator=np.random.default_rng(0),
            dice=random.Random(0),
            calls=[],
        )
        assert Vectorizer(function)(from_batch(arrays)) is None
        return hr.Dataset.from_tensor_slices(arrays).map(function).batch(16)

    rng, arrays = random.Random(0), (np.arange(40), np.linspace(0, 1, 40))
    with warnings.catch_warnings(action="ignore"):
        for _ in range(20):
            value = expression(rng, [ARITHMETIC, UFUNCS], 2)
            on, off = on_and_off(partial(build, f"function = lambda a, b: {value} + {effect}"))
            assert on == off
