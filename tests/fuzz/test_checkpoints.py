"""A damaged checkpoint is refused. One that was changed and sealed again can do no harm."""

import zlib
from functools import cache
from pathlib import Path

import headrace as hr

import fuzzing
from mutating import mutate_packed
from stateful import PIPELINES
from support import outcomes, results

pytestmark = fuzzing.marks


@cache
def _saved(name, count):
    """A pipeline's state, the file of that, and what follows."""
    with PIPELINES[name]().iterator(epoch=0) as iterator:
        results(iterator, count)
        iterator.save("good")
        return iterator.state_dict(), Path("good").read_bytes(), outcomes(iterator)


def trial(rng):
    name = rng.choice(list(PIPELINES))
    state, file, rest = _saved(name, rng.choice([1, 2, 5, 9]))
    # Built anew, since a forged state that was accepted stays in a dataset's seeds and caches.
    with iter(PIPELINES[name]()) as iterator:
        iterator.load_state_dict(state)
        sealed = rng.random() < 0.85
        try:
            if sealed:
                payload = mutate_packed(rng, state["payload"])
                iterator.load_state_dict(
                    state | {"payload": payload, "checksum": zlib.crc32(payload)}
                )
            elif rng.random() < 0.5:
                Path("bad").write_bytes(fuzzing.mutate(rng, file))
                iterator.restore("bad")
            else:
                odd = [None, -1, "", b"", [], {}, 2**70, fuzzing.mutate(rng, state["payload"])]
                iterator.load_state_dict(state | {rng.choice(list(state)): rng.choice(odd)})
        except hr.Error:
            sealed = False
        except KeyError as error:  # A pipeline's own function, called again for another element.
            if not sealed or "In stage map" not in str(getattr(error, "__notes__", "")):
                raise
            sealed = False
        if not sealed:
            assert outcomes(iterator) == rest
            return
        # Other numbers make another state, which no reader can tell from a true one.
        for error in results(iterator, 50):
            assert not isinstance(error, MemoryError)
            assert error.args != ("index is out of bounds",) if type(error) is IndexError else True


def test_checkpoints():
    fuzzing.fuzz_kernels(trial, rounds=400)
