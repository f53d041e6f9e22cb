"""The methods that combine several elements into one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.padding import Padding, checked_shapes, checked_values
from headrace.core.spec import as_dtype
from headrace.dataset.base import DatasetBase, wrap
from headrace.dataset.elements import executor_options, parallel_options
from headrace.ops.batch import Batch
from headrace.ops.bucket import BucketByLength
from headrace.ops.collate import Collate, ListBatch
from headrace.ops.pack import Pack
from headrace.ops.pack_features import Features
from headrace.ops.sliding import SlidingBatch
from headrace.ops.unbatch import Rebatch, Unbatch
from headrace.ops.uneven import PaddedBatch, RaggedBatch, SparseBatch, check_padding

if TYPE_CHECKING:
    from headrace.dataset import Dataset

_MAX_COUNT = 2**63 - 1
_MAX_ROW_LENGTH = 2**31 - 1  # Positions in a packed row are int32.
_MAX_OPEN_ROWS = 2**20  # Each element may have to try them all.


def _batching(batch_size: Any, drop_remainder: Any) -> tuple[int, bool]:
    size = arguments.integer("batch_size", batch_size, 1, _MAX_COUNT)
    return size, arguments.flag("drop_remainder", drop_remainder)


def _integers(name: str, values: Any, minimum: int) -> tuple[int, ...]:
    if not isinstance(values, Iterable) or isinstance(values, str | bytes):
        raise InvalidArgumentError(f"`{name}` must be a list of integers, not {values!r}.")
    return tuple(arguments.integer(f"{name}[{i}]", n, minimum) for i, n in enumerate(values))


class GroupingMethods(DatasetBase):
    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        executor: str = "thread",
        seed_globals: bool = False,
        seed: int | None = None,
    ) -> Dataset:
        """Stacks each run of `batch_size` elements, leaf by leaf, along a new first axis.

        A `collate_fn` gets the list of elements instead, and makes the batch. Only it runs in
        parallel, with the options of `map`: stacking is one copy at most.

        >>> list(hr.Dataset.from_list([{"x": 1}, {"x": 2}, {"x": 3}]).batch(2))
        [{'x': array([1, 2])}, {'x': array([3])}]
        >>> list(hr.Dataset.from_list(["a", "b", "c"]).batch(2, collate_fn="+".join))
        ['a+b', 'c']
        """
        options = parallel_options(num_parallel_calls, deterministic)
        where = executor_options(executor, seed_globals, seed)
        batching = _batching(batch_size, drop_remainder)
        if collate_fn is None:
            if executor != "thread":
                raise InvalidArgumentError("`executor` has nothing to run without a `collate_fn`.")
            return wrap(Batch(self._plan, *batching, name=name))
        function = arguments.function("collate_fn", collate_fn)
        lists = ListBatch(self._plan, *batching, name=name)
        return wrap(Collate(lists, *options, function, name=name, **where))

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """As `batch`, but first pads each component at the end of every axis.

        `padded_shapes` and `padding_values` have the structure of an element, or are one value for
        all of it. A size of None is the largest in the batch. The default padding is zero, or
        empty text.

        >>> [batch.tolist() for batch in hr.Dataset.from_list([[1], [2, 3], [4]]).padded_batch(2)]
        [[[1, 0], [2, 3]], [[4]]]
        """
        batching = _batching(batch_size, drop_remainder)
        padding = self._padding(padded_shapes, padding_values)
        return wrap(PaddedBatch(self._plan, *batching, padding, name=name))

    def ragged_batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        row_splits_dtype: Any = np.int64,
        name: str | None = None,
    ) -> Dataset:
        """As `batch`, but gives an `hr.Ragged` for each component whose shape is not fixed.

        Past a user's function that is every component with an axis, unless `ensure_spec` fixes it.

        >>> [batch.to_list() for batch in hr.Dataset.from_list([[1], [2, 3], [4]]).ragged_batch(2)]
        [[[1], [2, 3]], [[4]]]
        """
        dtype: Any = as_dtype(row_splits_dtype)
        arguments.choice("row_splits_dtype", str(dtype), ("int32", "int64"))
        batching = _batching(batch_size, drop_remainder)
        return wrap(RaggedBatch(self._plan, *batching, dtype, name=name))

    def sparse_batch(
        self, batch_size: int, row_shape: Sequence[int | None], name: str | None = None
    ) -> Dataset:
        """Batches arrays into a SciPy `coo_array`, each in the corner of a row of `row_shape`.

        It needs the `sparse` extra. A size of None is the largest in the batch.

        >>> (batch,) = hr.Dataset.from_list([[1], [2, 3]]).sparse_batch(2, row_shape=[3])
        >>> batch.toarray().tolist()
        [[1, 0, 0], [2, 3, 0]]
        """
        if not isinstance(row_shape, list | tuple | np.ndarray):
            raise InvalidArgumentError(f"`row_shape` must be a list of sizes, not {row_shape!r}.")
        shape = tuple(checked_shapes("row_shape", list(row_shape)))
        return wrap(SparseBatch(self._plan, *_batching(batch_size, False), shape, name=name))

    def unbatch(self, name: str | None = None) -> Dataset:
        """Splits each element along the first axis of all its components.

        >>> [int(x) for x in hr.Dataset.from_list([[1, 2], [3]]).unbatch()]
        [1, 2, 3]
        """
        return wrap(Unbatch(self._plan, name=name))

    def rebatch(
        self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None
    ) -> Dataset:
        """Cuts batches into batches of another size, or of each size of a list in turn.

        >>> [batch.tolist() for batch in hr.Dataset.range(6).batch(4).rebatch([1, 2])]
        [[0], [1, 2], [3], [4, 5]]
        """
        sizes: Any = _integers("batch_size", batch_size, 1) if np.ndim(batch_size) else [batch_size]
        if not sizes:
            raise InvalidArgumentError("`batch_size` must hold at least one size.")
        first, drop = _batching(sizes[0], drop_remainder)
        cycle = sizes if len(set(sizes)) > 1 else (first,)
        return wrap(Rebatch(Unbatch(self._plan), first, drop, cycle, name=name))

    def sliding_batch(
        self,
        size: int,
        shift: int = 1,
        stride: int = 1,
        key: Callable[..., Any] | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stacks windows of `size` elements that lie `stride` apart, one from every `shift`th.

        Only full windows are given. They start anew wherever `key(element)` changes.

        >>> [window.tolist() for window in hr.Dataset.range(6).sliding_batch(3, shift=2)]
        [[0, 1, 2], [2, 3, 4]]
        >>> [w.tolist() for w in hr.Dataset.range(5).sliding_batch(2, key=lambda x: x // 3)]
        [[0, 1], [1, 2], [3, 4]]
        """
        node = SlidingBatch(
            self._plan,
            arguments.integer("size", size, 1, _MAX_COUNT),
            arguments.integer("shift", shift, 1, _MAX_COUNT),
            arguments.integer("stride", stride, 1, _MAX_COUNT),
            None if key is None else arguments.function("key", key),
            name=name,
        )
        return wrap(node)

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., int],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """As `padded_batch`, but batches elements of similar length, to save padding.

        Each boundary is the least length of the next bucket. A batch is given when its bucket is
        full. `pad_to_bucket_boundary` pads unknown sizes to the bucket's boundary less one.

        >>> sequences = hr.Dataset.from_list([[1], [2, 2, 2], [3, 3], [4, 4, 4]])
        >>> [batch.tolist() for batch in sequences.bucket_by_sequence_length(len, [3], [2, 2])]
        [[[1, 0], [3, 3]], [[2, 2, 2], [4, 4, 4]]]
        """
        boundaries = _integers("bucket_boundaries", bucket_boundaries, 0)
        if any(low >= high for low, high in pairwise(boundaries)):
            raise InvalidArgumentError(f"`bucket_boundaries` must rise, unlike {list(boundaries)}.")
        sizes = _integers("bucket_batch_sizes", bucket_batch_sizes, 1)
        if len(sizes) != len(boundaries) + 1:
            raise InvalidArgumentError(
                f"`bucket_batch_sizes` must have one size more than `bucket_boundaries` has "
                f"boundaries, so {len(boundaries) + 1}, not {len(sizes)}."
            )
        padded = not arguments.flag("no_padding", no_padding)
        node = BucketByLength(
            self._plan,
            arguments.function("element_length_func", element_length_func),
            boundaries,
            sizes,
            self._padding(padded_shapes, padding_values) if padded else None,
            arguments.flag("pad_to_bucket_boundary", pad_to_bucket_boundary),
            arguments.flag("drop_remainder", drop_remainder),
            name=name,
        )
        return wrap(node)

    def pack(
        self,
        length: int | Mapping[str, int],
        method: str = "first_fit",
        open_rows: int = 128,
        overlong: str = "error",
        padding_values: Any = 0,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Packs dicts of sequences into rows of `length`, which is an int or a dict by feature.

        Each feature `k` gains `k_segment_ids` (from 1; 0 is padding) and `k_positions`.
        `"first_fit"` puts each element whole into the oldest of `open_rows` rows that it fits, and
        one too long for any is an error, unless `overlong` is `"truncate"` or `"drop"`.
        `"concat_split"` joins the elements in order, and cuts them where a row is full.
        `drop_remainder` drops the last row unless it is full.

        >>> (row,) = hr.Dataset.from_list([{"t": [7, 8]}, {"t": [9]}]).pack(4)
        >>> {key: values.tolist() for key, values in row.items()}
        {'t': [7, 8, 9, 0], 't_segment_ids': [1, 1, 2, 0], 't_positions': [0, 1, 0, 0]}
        """

        def width(name: str, value: Any) -> int:
            return arguments.integer(name, value, 1, _MAX_ROW_LENGTH)

        method = arguments.choice("method", method, ("first_fit", "concat_split"))
        open_rows = arguments.integer("open_rows", open_rows, 1, _MAX_OPEN_ROWS)
        values = checked_values(padding_values)
        features = Features(
            {key: width(f"length[{key!r}]", value) for key, value in length.items()}
            if isinstance(length, Mapping)
            else width("length", length),
            dict(values) if isinstance(values, Mapping) else values,
        )
        node = Pack(
            self._plan,
            features,
            method,
            open_rows if method == "first_fit" else 1,
            arguments.choice("overlong", overlong, ("error", "truncate", "drop")),
            arguments.flag("drop_remainder", drop_remainder),
            name=name,
        )
        return wrap(node)

    def _padding(self, shapes: Any, values: Any) -> Padding:
        padding = Padding(checked_shapes("padded_shapes", shapes), checked_values(values))
        check_padding(padding, self._plan)
        return padding
