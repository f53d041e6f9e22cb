import math

import numpy as np
import pytest

import headrace as hr
from headrace.stats.histogram import LIMITS, Histogram
from headrace.stats.summary import encode_summary


def _values(seed):
    rng = np.random.default_rng(seed)
    return np.concatenate([rng.lognormal(0, 8, 500), -rng.lognormal(0, 8, 50), LIMITS[770:820]])


@pytest.mark.parametrize("together", [1, 7])
def test_equals_tensorflows_statistics_ops(together):
    tf = pytest.importorskip("tensorflow")
    lengths = np.random.default_rng(0).lognormal(4, 2, 300).astype(int).tolist()
    blobs = [bytes(length) for length in [0, 1, *lengths]]

    arrays = tf.data.Dataset.from_tensor_slices(blobs).map(lambda x: tf.io.decode_raw(x, tf.uint8))
    handle = tf.raw_ops.StatsAggregatorHandle(shared_name=f"together{together}")
    structure = {"output_types": [tf.uint8], "output_shapes": [[None]]}
    variant = tf.raw_ops.BytesProducedStatsDataset(
        input_dataset=arrays._variant_tensor, tag="size", **structure
    )
    variant = tf.raw_ops.SetStatsAggregatorDataset(
        input_dataset=variant, stats_aggregator=handle, tag="train", counter_prefix="", **structure
    )
    list(tf.data.experimental.from_variant(variant, arrays.element_spec))
    parse = tf.compat.v1.Summary.FromString
    expected = parse(tf.raw_ops.StatsAggregatorSummary(iterator=handle).numpy())

    aggregator = hr.StatsAggregator()
    ours = hr.Dataset.from_list(blobs).apply(hr.bytes_produced_stats("size"))
    ours = ours.apply(hr.set_stats_aggregator(aggregator, "train"))
    list(ours if together == 1 else ours.batch(together))
    assert expected.value[0].histo.num == len(blobs)
    assert list(parse(aggregator.get_summary()).value) == [expected.value[0]]


@pytest.mark.parametrize("seed", range(3))
def test_buckets_equal_tensorflows_for_any_number(seed):
    tf = pytest.importorskip("tensorflow")
    values, histogram = _values(seed), Histogram()
    histogram.add_each(values)
    parse = tf.compat.v1.Summary.FromString
    ours = parse(encode_summary({"a": histogram}, {})).value[0].histo
    theirs = parse(tf.raw_ops.HistogramSummary(tag="a", values=values).numpy()).value[0].histo
    assert len(LIMITS) == 1551
    for field in "bucket_limit", "bucket", "min", "max", "num":
        assert getattr(ours, field) == getattr(theirs, field)
    assert (ours.sum, ours.sum_squares) == pytest.approx((theirs.sum, theirs.sum_squares))


def test_adding_singly_and_in_bulk_agree():
    values, singly, bulk = _values(0), Histogram(), Histogram()
    for value in values.tolist():
        singly.add(value, 2)
    singly.add(1e19, 0)
    for piece in [values[:0], *np.array_split(np.tile(values, 2), 50)]:
        bulk.add_each(piece)
    assert singly.buckets() == bulk.buckets()
    for histogram in singly, bulk:
        assert histogram.count == 2 * len(values)
        assert (histogram.min, histogram.max) == (values.min(), values.max())
        assert histogram.mean == pytest.approx(values.mean())


def test_percentiles_are_within_a_bucket():
    values, histogram = np.random.default_rng(0).lognormal(5, 2, 10_000), Histogram()
    histogram.add_each(values)
    for q in 1, 25, 50, 90, 99:
        assert histogram.percentile(q) == pytest.approx(np.percentile(values, q), rel=0.1)
    assert (histogram.percentile(0), histogram.percentile(100)) == (values.min(), values.max())


def test_zeros_have_a_median_of_zero():
    histogram = Histogram()
    histogram.add_each(np.array([0, 0, 0, 7]))
    assert (histogram.percentile(50), histogram.percentile(100)) == (0, 7)


def test_an_empty_histogram_has_no_figures():
    empty = Histogram()
    assert (empty.count, empty.sum) == (0, 0)
    assert all(map(math.isnan, [empty.min, empty.max, empty.mean, empty.percentile(50)]))


@pytest.mark.parametrize("q", [-1, 101, math.nan, "50", None])
def test_a_bad_percentile_is_refused(q):
    with pytest.raises(hr.InvalidArgumentError, match="from 0 to 100"):
        Histogram().percentile(q)
