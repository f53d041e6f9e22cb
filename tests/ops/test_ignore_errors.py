from pathlib import Path

import pytest

import headrace as hr
from headrace.dataset.statistics import set_stats_aggregator
from headrace.stats.aggregator import StatsAggregator

from conformance import operator
from support import fail_at, ints, write_records

TestIgnoreErrors = operator(lambda ds: ds.ignore_errors(), failures=())

RECORD_BYTES = 16 + 4


def _damaged(path, offset):
    write_records(path, [b"rec%d" % number for number in range(5)])
    data = bytearray(path.read_bytes())
    data[offset] ^= 0xFF
    path.write_bytes(data)
    return str(path)


def test_a_bad_payload_costs_its_record_and_bad_framing_the_rest_of_the_file(tmp_path, caplog):
    payload = _damaged(tmp_path / "a", RECORD_BYTES + 13)
    framing = _damaged(tmp_path / "b", 2 * RECORD_BYTES)
    cut = Path(write_records(tmp_path / "c", [b"rec8", b"rec9"]))
    cut.write_bytes(cut.read_bytes()[:-3])
    records = hr.TFRecordDataset([payload, framing, cut]).ignore_errors()
    assert [int(record[3:]) for record in records] == [0, 2, 3, 4, 0, 1, 8]
    for name, message in zip([payload, framing, str(cut)], caplog.messages, strict=True):
        assert "DataLossError" in message
        assert name in message


def test_other_errors_are_logged_on_request(caplog):
    failing = hr.Dataset.range(3).map(fail_at(1), name="check")
    assert ints(failing.ignore_errors()) == [0, 2]
    assert not caplog.messages
    assert ints(failing.ignore_errors(log_warning=True).batch(3)) == [[0, 2]]
    (message,) = caplog.messages
    assert "ignored KeyError: 1 In stage map 'check'" in message


@pytest.mark.parametrize(("name", "prefix"), [(None, "IgnoreErrors"), ("lenient", "lenient")])
def test_errors_are_counted_as_they_are_passed(tmp_path, name, prefix):
    stats = StatsAggregator()
    records = hr.TFRecordDataset(_damaged(tmp_path / "a", RECORD_BYTES + 13))
    numbers = records.map(lambda record: fail_at(3)(int(record[3:]))).ignore_errors(name=name)
    iterator = iter(numbers.apply(set_stats_aggregator(stats)))
    assert (next(iterator), stats.counters) == (0, {})
    assert list(iterator) == [2, 4]
    assert stats.counters == {f"{prefix}::ignored_errors": 2, f"{prefix}::read_errors": 1}


@pytest.mark.parametrize("failing", [(0,), (2,), (0, 1)])
def test_an_endless_repeat_goes_on(failing):
    numbers = hr.Dataset.range(3).map(fail_at(*failing))
    expected = [x for x in [0, 1, 2] * 20 if x not in failing][:20]
    for endless in numbers.ignore_errors().repeat(), numbers.repeat().ignore_errors():
        assert ints(endless.take(20)) == endless.batch(20).peek().tolist() == expected


def test_an_endless_repeat_of_nothing_but_ignored_errors_is_an_error():
    with pytest.raises(hr.FailedPreconditionError, match="no element in 50 passes"):
        list(hr.Dataset.range(1).map(fail_at(0)).ignore_errors().repeat())


def test_an_interrupt_is_not_ignored():
    with pytest.raises(KeyboardInterrupt):
        list(hr.Dataset.range(3).map(fail_at(1, error=KeyboardInterrupt)).ignore_errors())


def test_log_warning_must_be_a_flag():
    with pytest.raises(hr.InvalidArgumentError, match="`log_warning`"):
        hr.Dataset.range(1).ignore_errors("yes")


@pytest.mark.parametrize("finish", [lambda ds: ds, lambda ds: ds.batch(2)])
def test_an_endless_input_of_nothing_but_failures_is_an_error(tmp_path, caplog, finish):
    (tmp_path / "a").write_bytes(b"This is no TFRecord file.")
    endless = hr.TFRecordDataset(tmp_path / "a").repeat().ignore_errors()
    with pytest.raises(hr.FailedPreconditionError, match=r"the same errors, such as DataLoss"):
        next(iter(finish(endless)))
    assert len(caplog.records) in (1, 2)  # For each element of the batch.


def test_a_long_run_of_failures_does_not_stop_an_endless_input():
    endless = hr.Dataset.range(5000).map(lambda x: {4999: x}[x]).repeat().ignore_errors()
    assert list(endless.take(3)) == [4999] * 3
