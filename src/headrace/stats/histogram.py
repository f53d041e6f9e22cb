"""A histogram of fixed size, with TensorFlow's buckets."""

import math
import sys
from bisect import bisect_right
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import InvalidArgumentError


def _limits() -> list[float]:
    positive = [1e-12]
    while (limit := positive[-1] * 1.1) < 1e20:
        positive.append(limit)
    positive.append(sys.float_info.max)
    return [*(-limit for limit in reversed(positive)), 0.0, *positive]


LIMITS = _limits()
"""A value goes in the bucket of the first limit above it."""


class Bucket(NamedTuple):
    """How many values were at least `low` and below `high`."""

    low: float
    high: float
    values: int


class Histogram:
    """The distribution of a tag's values. Each bucket is a tenth wider than the one before.

    `count`, `sum`, `min`, `max` and `mean` are exact. The last three are NaN while it is empty.

    >>> aggregator = hr.StatsAggregator()
    >>> texts = hr.Dataset.from_list(["x" * size for size in range(1, 101)])
    >>> sized = texts.apply(hr.bytes_produced_stats("size"))
    >>> _ = list(sized.apply(hr.set_stats_aggregator(aggregator)))
    >>> histogram = aggregator.histograms["size"]
    >>> histogram.count, histogram.mean, round(histogram.percentile(90))
    (100, 50.5, 91)
    >>> histogram.buckets()[0].values, histogram.to_dict()["unit"]
    (1, 'bytes')
    """

    def __init__(self, unit: str = "") -> None:
        self.unit = unit
        self.count = 0
        self.sum = 0.0
        self.sum_squares = 0.0
        self.min = self.max = math.nan
        self.counts: dict[int, int] = {}
        """The number of values in each bucket that has any, by the index of its limit."""

    def add(self, value: float, count: int = 1) -> None:
        if not count:
            return
        index = bisect_right(LIMITS, value)
        self.counts[index] = self.counts.get(index, 0) + count
        self.count += count
        self.sum += value * count
        self.sum_squares += value * value * count
        # Negated, so that the first value replaces NaN.
        if not value >= self.min:
            self.min = float(value)
        if not value <= self.max:
            self.max = float(value)

    def add_each(self, values: NDArray[Any]) -> None:
        if not len(values):
            return
        values = np.sort(values).astype(np.float64, copy=False)
        low, high = float(values[0]), float(values[-1])
        first, last = bisect_right(LIMITS, low), bisect_right(LIMITS, high)
        ends = [*values.searchsorted(LIMITS[first:last]).tolist(), len(values)]
        for index, (start, end) in enumerate(pairwise([0, *ends]), first):
            if start < end:
                self.counts[index] = self.counts.get(index, 0) + end - start
        self.count += len(values)
        self.sum += float(values.sum())
        self.sum_squares += float(np.square(values).sum())
        self.min, self.max = min(low, self.min), max(high, self.max)

    def copy(self) -> Self:
        twin = type(self)()
        vars(twin).update(vars(self), counts=self.counts.copy())
        return twin

    @property
    def mean(self) -> float:
        """The exact mean of the values."""
        return self.sum / self.count if self.count else math.nan

    def buckets(self) -> list[Bucket]:
        """The buckets that hold values, in ascending order."""
        return [Bucket(LIMITS[i - 1], LIMITS[i], self.counts[i]) for i in sorted(self.counts)]

    def percentile(self, q: float) -> float:
        """The value below which `q` percent of the values lie, to within one bucket."""
        if not (isinstance(q, Real) and 0 <= q <= 100):
            raise InvalidArgumentError(f"`q` must be a percentage from 0 to 100, not {q!r}.")
        rank = self.count * q / 100
        for low, high, count in self.buckets():
            if rank <= count:
                low, high = max(low, self.min), min(high, self.max)
                # The bucket above zero ends at 1e-12, so what it holds is zeros.
                return low and low + (high - low) * rank / count
            rank -= count
        return self.max

    def to_dict(self) -> dict[str, Any]:
        """The figures, three percentiles and the buckets, as plain values."""
        names = "unit", "count", "sum", "min", "max", "mean"
        return {
            **{name: getattr(self, name) for name in names},
            "percentiles": {str(q): self.percentile(q) for q in (50, 90, 99)},
            "buckets": [bucket._asdict() for bucket in self.buckets()],
        }

    def __repr__(self) -> str:
        return (
            f"Histogram(count={self.count}, sum={self.sum:g}, min={self.min:g}, max={self.max:g})"
        )
