import threading

import pytest

import headrace as hr
from headrace.runtime.errands import Errands


@pytest.fixture
def held_up():
    """Errands whose one background thread is inside the first call, until the event is set."""
    errands, begun, release = Errands(2), threading.Event(), threading.Event()
    errands.add(lambda: (begun.set(), release.wait(60))[1])
    assert begun.wait(60)
    yield errands, release
    release.set()


def _raise(error):
    raise error


def test_the_taker_runs_later_calls_and_their_errors_keep_their_place(held_up):
    errands, release = held_up
    errands.add(threading.get_ident)
    errands.add(lambda: _raise(hr.DataLossError("third")))
    errands.add(release.set)
    assert (errands.take(), errands.take()) == (True, threading.get_ident())
    with pytest.raises(hr.DataLossError, match="third"):
        errands.take()
    assert errands.take() is None


def test_ctrl_c_in_a_later_call_is_not_put_off(held_up):
    errands, _ = held_up
    errands.add(lambda: _raise(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        errands.take()


def test_abandoned_calls_never_begin(held_up):
    (errands, release), ran = held_up, []
    errands.add(lambda: ran.append("abandoned"))
    errands.abandon(deadline=1)
    errands.add(lambda: ran.append("wanted"))
    release.set()
    errands.take()
    assert ran == ["wanted"]
