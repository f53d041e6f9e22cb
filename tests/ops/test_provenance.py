import importlib
import sys
import textwrap

import numpy as np
import pytest

import headrace as hr
from headrace.ops.provenance import provenance

from support import run_python

PRELUDE = """
import dataclasses, enum, functools, logging, re, threading
import numpy as np
import headrace as hr
"""

# Each defines `f`, and gives other results once `@@` is another number.
PROGRAMS = {
    "constant": "f = lambda x: x + @@",
    "global": "k = @@\ndef f(x): return [k for _ in range(x)]",
    "closure": "f = (lambda k: lambda x: x + k)(@@)",
    "default": "def f(x, *, k=@@): return k",
    "helper": "def h(): return @@\ndef g(x): return f(x - 1) if x else h()\ndef f(x): return g(x)",
    "partial": "f = functools.partial(np.add, @@)",
    "memoized": "g = functools.cache(lambda x: @@)\nf = lambda x: g(x)",
    "decorated": "@np.errstate(all='ignore')\ndef f(x): return @@",
    "array": "t = np.zeros(300_000); t[-1] = @@\nf = t.take",
    "set": "s = {'a', 'b', ('c', frozenset('de@@'))}\nf = lambda x: x in s or x in {'p', 'q', 'r'}",
    "pattern": "p, log = re.compile('@@'), logging.getLogger('a')\nf = lambda x: (p, log)",
    "inherited": "class A:\n @property\n def k(s): return @@\nclass B(A):\n"
    " def m(s, x): return s.k\nf = B().m",
    "attribute": "class A:\n def __call__(s, x): return s.k\nf = A(); f.k = @@; f.me = f\n"
    "f.lock = threading.Lock()",
    "static call": "class A:\n @staticmethod\n def __call__(x): return @@\nf = A()",
    "dataclass": "@dataclasses.dataclass(slots=True)\nclass C: k: int\nc = C(@@)\nf = lambda x: c",
    "enum": "E = enum.Enum('E', {'A': @@})\nf = lambda x: E.A.value",
    "dataset": "inner = hr.Dataset.range(@@).shuffle(3)\nf = lambda x: list(inner)",
    "generator": "from random import random\nrng = np.random.default_rng(@@)\n"
    "f = lambda x: rng.random() + random()",
}


def digest_of(program, number=1):
    namespace = {"__name__": "notebook"}
    exec(PRELUDE + program.replace("@@", str(number)), namespace)
    return provenance(hr.Dataset.range(3).map(namespace["f"])._plan).values.hex()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_change_is_seen_but_not_a_move(name):
    program = PROGRAMS[name]
    assert digest_of("# A comment.\nx = other = 1\n" + program) == digest_of(program)
    assert digest_of(program, 2) != digest_of(program)


def test_every_process_agrees():
    code = """
        import runpy, sys
        module = runpy.run_path(sys.argv[1])
        print(*map(module["digest_of"], module["PROGRAMS"].values()))
    """
    printed = run_python(code, __file__, PYTHONHASHSEED="1").split()
    assert dict(zip(PROGRAMS, printed, strict=True)) == {
        name: digest_of(program) for name, program in PROGRAMS.items()
    }


@pytest.mark.parametrize(
    "program",
    [
        "import mine.text\nf = lambda x: mine.text.clean(x)",
        "from mine.text import clean as f",
        "def f(x):\n from mine.text import clean\n return clean(x)",
        "from mine import text\nf = functools.partial(lambda module, x: module.clean(x), text)",
    ],
)
def test_the_users_modules_are_followed_as_far_as_they_are_used(tmp_path, monkeypatch, program):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine").mkdir()

    def digest(used, unused):
        source = f"""
            def clean(x): return _strip(x)
            def _strip(x): return {used}
            def unused(x): return {unused}
        """
        (tmp_path / "mine" / "text.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        try:
            return digest_of(program)
        finally:
            del sys.modules["mine"], sys.modules["mine.text"]

    assert digest(1, 1) == digest(1, 2) != digest(2, 1)


def test_how_a_plan_runs_has_no_bearing_but_what_it_gives_has():
    def digest(dataset):
        return provenance(dataset._plan).values

    numbers = hr.Dataset.range(9)
    tuned = numbers.prefetch(2).map(abs, 2, name="a").with_options(hr.Options(cpu_budget=1))
    assert digest(tuned) == digest(numbers.map(abs))
    others = [
        *(numbers, numbers.take(3), numbers.take(4), numbers.map(abs), numbers.map(np.abs)),
        *(numbers.shuffle(3, seed=0), numbers.shuffle(3, seed=1), numbers.filter(abs)),
        *map(hr.Dataset.from_list, ([1], [1.0], [True], ["1"], [b"1"], [(1,)], [[1]])),
        *map(hr.Dataset.from_tensor_slices, (np.zeros(2), np.zeros(2, int), np.zeros((2, 1)))),
        *map(hr.Dataset.from_indexable, ([1], [2])),
    ]
    assert len(set(map(digest, others))) == len(others)


def test_a_model_counts_by_its_weights():
    torch = pytest.importorskip("torch")

    def digest(seed):
        torch.manual_seed(seed)
        return provenance(hr.Dataset.range(3).map(torch.nn.Linear(2, 2))._plan).values

    assert digest(0) == digest(0) != digest(1)
