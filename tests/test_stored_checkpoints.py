"""Checkpoints that earlier versions wrote must restore whole.

`python tests/test_stored_checkpoints.py` stores those of the pipelines that have none yet. Once a
version is released, never remove its file.
"""

import gzip
import hashlib
from pathlib import Path

import msgpack
import pytest

from headrace import checkpoint
from headrace.core.cursor import Cursor
from headrace.core.stage import Stage

from stateful import PIPELINES
from support import outcomes

FIXTURES = Path(__file__).parent / "data"
EPOCH = 5


def _read(path):
    return msgpack.unpackb(gzip.decompress(path.read_bytes())) if path.exists() else {}


def _digest(found):
    return hashlib.sha256(repr(found).encode()).hexdigest()[:16]


def _recorded(build):
    """A digest of all the elements, and the state before each of them and after the last."""
    with build().iterator(epoch=EPOCH) as iterator:
        found, states = [], [iterator.state_dict()]
        while outcome := outcomes(iterator, 1):
            found += outcome
            states.append(iterator.state_dict())
    return _digest(found), states


@pytest.mark.parametrize("version", range(1, checkpoint.VERSION + 1))
@pytest.mark.parametrize("name", PIPELINES)
def test_a_stored_checkpoint_gives_the_rest(name, version):
    digest, states = _read(FIXTURES / f"checkpoints-{version}.msgpack.gz")[name]
    expected = outcomes(PIPELINES[name]().iterator(epoch=EPOCH))
    assert _digest(expected) == digest, "the elements or their random order have changed"
    for done, state in enumerate(states):
        with iter(PIPELINES[name]()) as iterator:
            iterator.load_state_dict(state)
            assert outcomes(iterator) == expected[done:], done


def _descendants(kind):
    return [kind, *(found for child in kind.__subclasses__() for found in _descendants(child))]


def test_the_stored_checkpoints_cover_every_kind_of_state(monkeypatch):
    met, restore = set(), Stage.restore

    def spying(stage, state):
        met.update(type(stage.cursor).__mro__)
        restore(stage, state)

    monkeypatch.setattr(Stage, "restore", spying)
    for name, (_, states) in _read(
        FIXTURES / f"checkpoints-{checkpoint.VERSION}.msgpack.gz"
    ).items():
        with iter(PIPELINES[name]()) as iterator:
            iterator.load_state_dict(states[3])
    stateful = {
        kind
        for kind in _descendants(Cursor)
        if {"saved", "restore"} & vars(kind).keys() and kind.__module__.startswith("headrace.")
    }
    assert [kind.__name__ for kind in stateful - met] == [], "add one to tests/stateful.py"


if __name__ == "__main__":
    path = FIXTURES / f"checkpoints-{checkpoint.VERSION}.msgpack.gz"
    stored = _read(path)
    stored |= {name: _recorded(build) for name, build in PIPELINES.items() if name not in stored}
    path.write_bytes(gzip.compress(msgpack.packb(stored), mtime=0))
