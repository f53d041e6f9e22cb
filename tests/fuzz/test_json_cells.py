"""The JSON kernels stay within their arrays, and take only what `json.loads` reads the same."""

import json

import pyarrow as pa

from headrace.core.chunks import Blobs
from headrace.formats.tables.json_cells import table_of

import fuzzing

pytestmark = fuzzing.marks

_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}
_PIECES = [bytes([byte]) for byte in b'0019.-+eE ",:{}[]\\\t\xff'] + [b"null", b"true", b""]


def _value(rng, kind):
    if rng.random() < 0.1:
        return None
    return {
        int: rng.randint(-(2**63) + 1, 2**63 - 1) >> rng.randrange(64),
        float: round(rng.gauss(), rng.randrange(20)) * 10 ** rng.choice([0, rng.randint(-30, 30)]),
        str: "".join(rng.choices("aé ,}:0", k=rng.choice([0, 3, 70]))),
        bool: rng.random() < 0.5,
    }[kind]


def trial(rng):
    kinds = {"k" * rng.randrange(20) + str(n): rng.choice(list(_TYPES)) for n in range(3)}
    separators = rng.choice([(",", ":"), (", ", ": ")])
    rows = [
        {key: _value(rng, kind) for key, kind in kinds.items()} for _ in range(rng.randint(1, 4))
    ]
    lines = [json.dumps(row, separators=separators, ensure_ascii=False).encode() for row in rows]
    if edited := rng.random() < 0.8:
        line, at = lines[-1], rng.randint(0, len(lines[-1]))
        lines[-1] = line[:at] + rng.choice(_PIECES) + line[at + rng.choice([0, 1, 1, 3, 99]) :]
    ending = rng.choice([b"", b"\n", b"\r\n"])
    schema = pa.schema([(key, _TYPES[kind]) for key, kind in kinds.items()])
    table = table_of(Blobs.of([line + ending for line in lines]), schema)
    if table is None:
        assert edited
        return
    for row, line in zip(table.to_pylist(), lines, strict=True):
        expected = json.loads(line.decode())
        assert row == expected
        for key, value in expected.items():
            assert value is None or type(value) in {float: (int, float)}.get(
                kinds[key], [kinds[key]]
            )


def test_json_cells():
    fuzzing.fuzz_kernels(trial, rounds=3000)
