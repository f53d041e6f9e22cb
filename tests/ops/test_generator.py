import itertools

import numpy as np
import pytest

import headrace as hr

from conformance import source
from support import ints, outcomes, plain


class Counting:
    """Saves its own state."""

    calls = 0

    def __init__(self):
        self.next = 0

    def __iter__(self):
        return self

    def __next__(self):
        Counting.calls += 1
        if self.next == 9:
            raise StopIteration
        self.next += 1
        return self.next

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


def refilling(count):
    buffer = np.zeros(2)
    for index in range(count):
        buffer[:] = index
        yield {"x": buffer}


def breaking():
    yield from range(3)
    raise OSError("gone")


TestReplayed = source(lambda _: hr.Dataset.from_generator(refilling, args=(9,)))
TestStateful = source(lambda _: hr.Dataset.from_generator(Counting))
TestBreaking = source(lambda _: hr.Dataset.from_generator(breaking))


def test_a_reused_buffer_is_copied():
    (batch,) = hr.Dataset.from_generator(refilling, args=[3]).batch(3)
    assert batch["x"][:, 0].tolist() == [0, 1, 2]


def test_a_stateful_iterator_is_not_replayed():
    dataset = hr.Dataset.from_generator(Counting)
    first, second = iter(dataset), iter(dataset)
    list(itertools.islice(first, 7))
    Counting.calls = 0
    second.load_state_dict(first.state_dict())
    assert (next(second), Counting.calls) == (8, 1)


@pytest.mark.parametrize("replay", [[1, 5, 3], [1]])
def test_a_replay_that_differs_is_refused(replay):
    values = [1, 2, 3]
    dataset = hr.Dataset.from_generator(lambda: iter(values))
    first = iter(dataset)
    next(first), next(first)
    state, values = first.state_dict(), replay
    with pytest.raises(hr.FailedPreconditionError, match="replaying its first 2 elements"):
        iter(dataset).load_state_dict(state)


def test_a_generators_failure_survives_skip_and_shard():
    broken = hr.Dataset.from_generator(breaking)
    assert ints(broken.skip(10)) == [OSError]
    assert ints(broken.shard(2, 0)) == [0, 2, OSError]


def test_the_signature_converts_but_never_changes_a_value():
    signature = (hr.Spec([], np.int8), hr.Spec([None], np.float32))
    elements = [(1, [0.5]), (300, [0.5]), (1, 0.5), (1,), (1.5, [])]
    found = outcomes(hr.Dataset.from_generator(lambda: elements, output_signature=signature))
    assert found[0] == plain((np.int8(1), np.array([0.5], np.float32)))
    causes = ["cannot hold 300", "element[1] must be", "tuple of length 2", "cannot hold 1.5"]
    for (_, message), cause in zip(found[1:], causes, strict=True):
        assert cause in message


def test_closing_runs_the_generators_cleanup():
    cleaned = []

    def numbers():
        try:
            yield from itertools.count()
        finally:
            cleaned.append(True)

    with iter(hr.Dataset.from_generator(numbers).prefetch(2)) as iterator:
        next(iterator)
    assert cleaned == [True]


def test_a_generator_that_is_spent_is_no_empty_epoch():
    numbers = (n for n in range(2))
    dataset = hr.Dataset.from_generator(lambda: numbers)
    assert list(dataset) == [0, 1]
    with pytest.raises(hr.FailedPreconditionError, match="ended already"):
        list(dataset)


def test_an_element_that_cannot_be_copied_fails_in_its_place():
    class Broken(dict):
        def __iter__(self):
            raise OSError("cut short")

        __copy__ = __deepcopy__ = items = keys = values = __iter__

    assert ints(hr.Dataset.from_generator(lambda: [1, Broken(a=[1]), 2])) == [1, OSError, 2]
