import time

import pytest

import headrace as hr

from conformance import operator
from support import Spy, eventually, results

TestPrefetch = operator(lambda ds: ds.prefetch(4).map(lambda e: e))
TestAutomatic = operator(lambda ds: ds.prefetch().batch(3))


@pytest.mark.parametrize("size", [0, 1, 7])
def test_it_runs_exactly_its_buffer_ahead(size):
    spy = Spy()
    iterator = iter(hr.Dataset.range(100).map(spy).prefetch(size))
    results(iterator, 20)
    eventually(lambda: len(spy.calls) >= 20 + size)
    time.sleep(0.03)
    assert len(spy.calls) == 20 + size


def test_system_exit_in_the_producer_reaches_the_consumer():
    def leave(x):
        if x == 2:
            raise SystemExit(3)
        return x

    iterator = iter(hr.Dataset.range(9).map(leave).prefetch(1))
    with pytest.raises(SystemExit):
        list(iterator)
    with pytest.raises(hr.FailedPreconditionError, match="SystemExit"):
        next(iterator)
