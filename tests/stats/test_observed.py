"""`explain`, `profile`, `progress` and `watch`, on real pipelines."""

import io
import sys
import threading
import time
from contextlib import contextmanager, redirect_stderr

import pytest

import headrace as hr
from headrace.dataset import observed
from headrace.ops.map import Map
from headrace.stats.live import watch

from support import Spy, eventually, fail_at, ints


def _explained(dataset):
    file = io.StringIO()
    dataset.explain(file)
    return [" ".join(line.split()) for line in file.getvalue().splitlines()[2:]]


@contextmanager
def _terminal():
    """Puts a terminal at standard error, and gives a way to read what was drawn on it."""
    file = io.StringIO()
    file.isatty = lambda: True
    with pytest.MonkeyPatch.context() as patch, redirect_stderr(file):
        patch.setenv("TERM", "xterm")
        patch.setenv("COLUMNS", "140")
        yield file.getvalue


def test_explain_shows_each_stage_and_runs_nothing():
    spy, line = Spy(), sys._getframe().f_lineno + 1
    mapped = hr.Dataset.range(2000).map(spy, hr.AUTOTUNE, name="[red]\n")
    rows = _explained(mapped.repeat().filter(bool).apply(hr.latency_stats("a")).prefetch(2))
    here, there = f"test_observed.py:{line}", f"test_observed.py:{line + 1}"
    assert [row for row in rows if "test_observed" in row] == [
        f"range {here} 2,000 random start=0, stop=2000, step=1, type='int64'",
        f"map '[red]\\n' {here} 2,000 random Spy, num_parallel_calls=AUTOTUNE",
        f"repeat {there} endless random count=inf",
        f"filter {there} unknown stream bool",
        f"latency_stats {there} unknown stream tag='a'",
        f"prefetch {there} unknown stream buffer_size=2",
    ]
    assert not spy.calls


def test_explain_shows_every_branch():
    numbers = hr.Dataset.range(3)
    rows = _explained(hr.Dataset.zip(numbers, numbers.skip(1), numbers).batch(2))
    stages = [row.partition(" test_")[0] for row in rows]
    assert stages == ["range", "┌ range", "│ skip", "┌ range", "zip", "batch"]


def test_explain_shows_remarks(monkeypatch):
    monkeypatch.setattr(Map, "remarks", lambda _: ["[not] vectorized"])
    assert _explained(hr.Dataset.range(3).map(Spy()))[-1] == "- [not] vectorized"


def test_explain_shows_the_plan_after_rewrites(tmp_path):
    hr.io.TFRecordWriter(tmp_path / "empty").close()
    features = {f"feature_{n}": hr.io.FixedLenFeature([], int) for n in range(40)}
    dataset = hr.TFRecordDataset(tmp_path / "empty").parse_example(features).prefetch()
    assert "features=<40 in all>, num_parallel_calls=AUTOTUNE" in _explained(dataset)[-2]
    assert "AUTOTUNE" not in _explained(dataset.with_options(hr.Options(rewrites=False)))[2]


def test_looking_does_not_advance_the_epoch():
    dataset = hr.Dataset.range(50).shuffle(50, seed=0)
    assert dataset.profile().elements == 50
    dataset.explain(io.StringIO())
    assert ints(dataset) == ints(dataset.iterator(epoch=0))


def test_a_sample_of_endless_data_ends():
    endless, steps = hr.Dataset.range(5).repeat(), Spy()
    assert endless.profile(max_elements=7, step=steps).elements == 7
    assert steps.calls == [0, 0, 1, 2, 3, 4, 0, 1]
    assert 0 < endless.profile(max_seconds=0.05, step=Spy(0.01)).elements <= 5


def test_a_sample_ends_though_no_element_comes(monkeypatch):
    monkeypatch.setattr(observed, "OVERTIME_SECONDS", 0.1)
    profile = hr.Dataset.range(5).repeat().filter(lambda x: x < 0).profile(max_seconds=0.1)
    assert profile.elements == 0
    assert profile.stages[1].elements > 0


def test_a_sample_leaves_out_what_happens_once():
    loaded = []

    def load(x):
        if not loaded:
            loaded.append(time.sleep(0.3))
        return x

    dataset = hr.Dataset.range(10).map(load).map(Spy(0.005), name="slow")
    assert dataset.profile().bottleneck.name == "slow"


def test_a_sample_raises_failures_and_stops_its_work():
    for error in KeyError, hr.FailedPreconditionError:
        with pytest.raises(error):
            hr.Dataset.range(5).map(fail_at(3, error=error)).profile()
    spy = Spy(0.001)
    hr.Dataset.range(10_000).map(spy).prefetch(1000).profile(max_elements=2)
    calls = len(spy.calls)
    time.sleep(0.02)
    assert len(spy.calls) == calls


@pytest.mark.parametrize(
    ("method", "name", "value"),
    [
        ("profile", "max_elements", 0),
        ("profile", "max_seconds", 0),
        ("profile", "max_seconds", float("inf")),
        ("profile", "max_seconds", "1"),
        ("profile", "step", 0.1),
        ("progress", "description", 1),
        ("progress", "epoch", -1),
    ],
)
def test_bad_arguments_are_refused(method, name, value):
    with pytest.raises(hr.InvalidArgumentError, match=f"`{name}`"):
        getattr(hr.Dataset.range(3), method)(**{name: value})


def test_progress_is_an_iterator_like_any_other(capsys):
    dataset = hr.Dataset.range(1000).shuffle(10, seed=0).map(fail_at(3))
    assert ints(dataset.progress("[red]{x}")) == ints(dataset.iterator(epoch=0))
    printed = capsys.readouterr()
    assert not printed.out
    (line,) = printed.err.splitlines()
    assert line.startswith("[red]{x} ")
    assert "1,000/1,000" in line
    assert "/s" in line
    assert "left" in line
    assert ints(dataset) == ints(dataset.progress(epoch=1))


def test_progress_goes_on_from_a_checkpoint(capsys):
    dataset = hr.Dataset.range(100).filter(lambda x: True)
    with dataset.progress() as first:
        assert [next(first) for _ in range(40)][-1] == 39
        state = first.state_dict()
    assert " 40 " in capsys.readouterr().err
    with dataset.progress() as second:
        second.load_state_dict(state)
        assert next(second) == 40
    line = capsys.readouterr().err
    assert " 41 " in line
    assert "left" not in line


def test_progress_moves_and_gives_the_terminal_back_after_a_break():
    with _terminal() as screen:
        for number in hr.Dataset.range(100).progress():
            if number == 3:
                time.sleep(0.11)
            if number == 5:
                assert "4/100" in screen()
                break
    assert "6/100" in screen()
    assert screen().rfind("\x1b[?25h") > screen().rfind("\x1b[?25l") >= 0  # The cursor is back.


def test_watch_redraws_while_the_loop_is_stuck():
    aggregator, release = hr.StatsAggregator(), threading.Event()
    timed = hr.Dataset.range(1500).map(lambda x: x < 1234 or release.wait(20))
    iterator = iter(timed.apply(hr.latency_stats("a")).apply(hr.set_stats_aggregator(aggregator)))
    loop = threading.Thread(target=list, args=[iterator])
    with _terminal() as screen, watch(iterator, aggregator):
        loop.start()
        try:
            eventually(lambda: "1,234 elements in" in screen())
        finally:
            release.set()
            loop.join()
    last = screen().rpartition("Stage")[2]
    assert "1,500 elements in" in last
    assert "Histogram" in last


def test_watch_leaves_redirected_output_alone(capsys):
    with _terminal(), iter(hr.Dataset.range(3)) as iterator, watch(iterator):
        print("loss")
        iterator.close()
    assert capsys.readouterr().out == "loss\n"


def test_watch_needs_an_iterator():
    with pytest.raises(hr.InvalidArgumentError, match=r"`iter\(dataset\)`.*not Dataset"):
        watch(hr.Dataset.range(3))
