"""`pack`: puts several short sequences into each row of a fixed length."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import EMPTY, Array, Chunk, Rows, Sequences, Struct, concat
from headrace.core.chunks.pool import Pool
from headrace.core.components import (
    as_ragged,
    has_axes,
    is_exact,
    items_of,
    split,
)
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Observe, Size, Unary, frozen
from headrace.core.padding import blank, padding_value
from headrace.core.spec import Spec
from headrace.core.stage import Context, State, UnaryCursor
from headrace.core.structure import Layout, describe
from headrace.ops.batch import pull_some, runs
from headrace.ops.calls import call_on_runs
from headrace.ops.early import early_specs

Ints = NDArray[np.int64]

_SUFFIXES = ("", "_segment_ids", "_positions")

# Placing elements has a fixed cost that only this many make small.
_LEAST_REQUEST = 128

# Each element may close a row. Requests are cut so that those rows have at most this many slots.
_MOST_SLOTS = 4 * 1024 * 1024

# A row of this many slots is laid out in arrays of its own, which spares copying it out of a block.
_LONG_ROW = 64 * 1024


@frozen
class Pack(Unary):
    kind = "pack"

    length: int | dict[str, int]
    method: str
    open_rows: int
    overlong: str
    padding_values: Any
    drop_remainder: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        specs = early_specs(self.input)
        if specs is not None and (Layout.of(specs) or is_exact(specs)):
            self._packed_specs(specs)

    @cached_property
    def size(self) -> Size:
        return INFINITE if self.input.size == INFINITE and self.overlong != "drop" else None

    def spec(self, observe: Observe) -> Any:
        return self._packed_specs(self.input.spec(observe))

    def arguments(self) -> dict[str, Any]:
        names = "length", "method", "open_rows", "overlong", "padding_values", "drop_remainder"
        return {name: getattr(self, name) for name in names}

    def open(self, context: Context) -> "_PackCursor":
        return _PackCursor(self, context)

    def features(self, whole: Any) -> dict[str, Any]:
        """Splits specs, or a chunk, by feature. It refuses any that the arguments do not suit."""
        layout, parts = split(whole, "element")
        if layout is None or not issubclass(layout.kind, Mapping) or not parts:
            element = items_of(whole)[0] if isinstance(whole, Chunk) else whole
            raise InvalidArgumentError(f"`pack` needs dicts of sequences, not {describe(element)}.")
        for name in "length", "padding_values":
            option = getattr(self, name)
            if isinstance(option, dict) and set(option) != set(layout.keys):
                raise InvalidArgumentError(
                    f"`{name}` must have an entry for each of the features {list(layout.keys)}, "
                    f"not for {list(option)}."
                )
        names = [f"{key}{suffix}" for key in layout.keys for suffix in _SUFFIXES]
        if len(set(names)) < len(names):
            raise InvalidArgumentError(
                f"`pack` would overwrite the feature {max(names, key=names.count)!r}. Rename it."
            )
        return dict(zip(layout.keys, parts, strict=True))

    def width(self, key: str) -> int:
        return self.length[key] if isinstance(self.length, dict) else self.length

    def padding(self, key: str) -> Any:
        values = self.padding_values
        return values[key] if isinstance(values, dict) else values

    def _packed_specs(self, specs: Any) -> dict[str, Spec]:
        packed: dict[str, Spec] = {}
        for key, spec in self.features(specs).items():
            if not isinstance(spec, Spec):
                raise _not_a_sequence(key)
            if is_exact(spec):
                if not spec.shape or isinstance(spec.dtype, type):
                    raise _not_a_sequence(key)
                padding_value(np.empty(0, spec.dtype), self.padding(key), _path(key))
            numbers = Spec([self.width(key)], np.int32)
            values = spec.with_shape((self.width(key), *spec.shape[1:]))
            packed |= _outputs(key, values, numbers, numbers)
        return packed


def _path(key: str) -> str:
    return f"element[{key!r}]"


def _outputs(key: str, *parts: Any) -> dict[str, Any]:
    return dict(zip([key, *(f"{key}{suffix}" for suffix in _SUFFIXES[1:])], parts, strict=True))


def _not_a_sequence(key: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{_path(key)} must be a sequence of numbers, with a length to pack by. "
        "Drop it, or repeat it for each token."
    )


def _struct(columns: Mapping[str, Chunk]) -> Struct:
    children = list(columns.values())
    return Struct(Layout(dict, tuple(columns)), children, children[0].length)


def _as_sequences(column: Chunk, key: str) -> Sequences:
    if not isinstance(column, Sequences):
        if not has_axes(column, _path(key)):
            raise _not_a_sequence(key)
        ragged = as_ragged(column, _path(key))
        if not isinstance(ragged.values, np.ndarray):
            raise InvalidArgumentError(f"{_path(key)} may vary in its first axis only.")
        column = Sequences.from_splits(ragged.values, ragged.row_splits)
    if column.values.dtype.kind not in "biuf":
        raise _not_a_sequence(key)
    return column


def _like(column: Chunk, key: str) -> NDArray[Any]:
    """No values, in the dtype and inner shape of one sequence. An empty list is taken for ids."""
    (first,) = column.rows()
    if isinstance(first, list) and not first:
        return np.empty(0, np.int64)
    return _as_sequences(column, key).values[:0].copy()


def _converted(sequences: Sequences, like: NDArray[Any], key: str) -> Sequences:
    if sequences.values.dtype == like.dtype and sequences.values.shape[1:] == like.shape[1:]:
        return sequences
    values, splits = sequences.packed([sequences])
    if not len(values):
        return Sequences.from_splits(like, splits)
    with np.errstate(all="ignore"):
        cast = values.astype(like.dtype)
        unchanged = ((cast == values) & (cast.astype(values.dtype) == values)) | (
            np.isnan(cast) & np.isnan(values)
        )
    if values.shape[1:] != like.shape[1:] or not unchanged.all():
        wanted, found = (Spec((None, *array.shape[1:]), array.dtype) for array in (like, values))
        raise InvalidArgumentError(
            f"{_path(key)} is {wanted} in the first element, which cannot hold this {found}."
        )
    return Sequences.from_splits(cast, splits)


class _Placed(NamedTuple):
    """Sequences by feature, and the row that each goes into."""

    pieces: Any
    rows: Ints

    def between(self, first: int, end: int) -> "_Placed":
        (inside,) = ((first <= self.rows) & (self.rows < end)).nonzero()
        return _Placed(self.pieces.take(inside), self.rows[inside])


class _PackCursor(UnaryCursor[Pack]):
    """The sequences of the open rows wait in a pool, and are laid out when their row closes."""

    saved = ("input", "_likes", "_room", "_rows", "_opened", "_closed")

    def __init__(self, node: Pack, context: Context) -> None:
        super().__init__(node, context)
        self._likes: dict[str, NDArray[Any]] = {}  # By feature, as the first element has them.
        self._room: Ints = np.empty((0, 0), np.int64)
        self._pool = Pool()
        self._ids: Ints = np.empty(0, np.int64)
        self._rows: Ints = np.empty(0, np.int64)  # The row of each of `_ids`.
        self._opened = self._closed = 0

    @property
    def _slots(self) -> int:
        return sum(map(self.node.width, self._likes))

    def pull(self, count: int) -> Chunk:
        results = EMPTY
        while not results.length:
            start = self.input.position
            limit = max(_MOST_SLOTS // self._slots, 1) if self._likes else 1
            chunk = pull_some(self.input, max(count, _LEAST_REQUEST), limit)
            if not chunk.length:
                return self._close_the_rest()
            checked = chunk.refill(call_on_runs(self.context, self._checked, chunk, start.__add__))
            results = concat(
                p for _, run, failure in runs(checked) for p in (self._add(run), failure)
            )
        return results

    def _checked(self, elements: Chunk) -> Chunk:
        """The elements as columns of sequences, with the first element's features and dtypes."""
        node = self.node
        if not self._likes:
            first = node.features(elements.slice(0, 1))
            self._likes = {key: _like(column, key) for key, column in first.items()}
            self._room = np.zeros((node.open_rows, len(first)), np.int64)
        features = node.features(elements)
        if features.keys() != self._likes.keys():
            raise InvalidArgumentError(
                f"The first element has the features {list(self._likes)}, "
                f"but this one has {list(features)}."
            )
        columns = {}
        for key, like in self._likes.items():
            padding_value(like, node.padding(key), _path(key))
            column = columns[key] = _converted(_as_sequences(features[key], key), like, key)
            longest, width = int(column.lengths().max()), node.width(key)
            if longest > width and node.overlong == "error" and node.method == "first_fit":
                raise InvalidArgumentError(
                    f"{_path(key)} has length {longest}, but a row holds {width}. Pass "
                    "`overlong='truncate'`, `overlong='drop'` or `method='concat_split'`."
                )
        return _struct(columns)

    def _add(self, elements: Any) -> Chunk:
        """Places checked elements, and gives the rows that this closes."""
        if not elements.length:
            return EMPTY
        columns, widths = elements.children, np.array(list(map(self.node.width, self._likes)))
        starts = np.stack([column.starts for column in columns], axis=1, dtype=np.int64)
        lengths = np.stack([column.lengths() for column in columns], axis=1, dtype=np.int64)
        if self.node.overlong == "truncate":
            lengths = np.minimum(lengths, widths)
        kept = lengths.any(axis=1)
        if self.node.overlong == "drop":
            kept &= (lengths <= widths).all(axis=1)
        if not kept.any():
            return EMPTY
        starts, ends, rows = self._place(starts[kept], lengths[kept], widths)
        pieces = [
            Sequences(column.values, *map(np.ascontiguousarray, bounds))
            for column, *bounds in zip(columns, starts.T, ends.T, strict=True)
        ]
        fresh = _Placed(elements.with_children(pieces, len(rows)), rows)
        end = self._opened - self.node.open_rows
        closed = self._close_until(end, fresh)
        waiting = fresh.between(end, self._opened)
        self._ids = np.append(self._ids, self._pool.add(waiting.pieces))
        self._rows = np.append(self._rows, waiting.rows)
        return closed

    def _place(self, starts: Ints, lengths: Ints, widths: Ints) -> tuple[Ints, Ints, Ints]:
        """The starts, the ends and the row of each piece that the elements go into rows as."""
        from headrace.ops.pack_kernels import concat_split, first_fit

        ends = starts + lengths
        if self.node.method == "first_fit":
            rows = np.empty(len(lengths), np.int64)
            self._opened = first_fit(lengths, widths, self._room, self._opened, rows)
            return starts, ends, rows
        # Each cut is where some feature fills a row.
        rows = np.empty(len(lengths) + (lengths.sum(axis=0) // widths + 1).sum(), np.int64)
        pieces = np.empty((2, len(rows), len(widths)), np.int64)
        count = concat_split(starts, ends, widths, self._room, self._opened, pieces, rows)
        self._opened = int(rows[count - 1]) + 1
        return pieces[0, :count], pieces[1, :count], rows[:count]

    def _close_the_rest(self) -> Chunk:
        last = self._opened - 1
        unfilled = last >= 0 and bool(self._room[last % len(self._room)].all())
        return self._close_until(self._opened - (unfilled and self.node.drop_remainder))

    def _close_until(self, end: int, *fresh: _Placed) -> Chunk:
        first = self._closed
        if end <= first:
            return EMPTY
        due = self._rows < end
        placed = [_Placed(self._pool.pop(self._ids[due]), self._rows[due]), *fresh]
        self._ids, self._rows, self._closed = self._ids[~due], self._rows[~due], end
        if self._slots < _LONG_ROW:
            return self._lay_out(placed, first, end)
        return Rows([self._lay_out(placed, row, row + 1).rows()[0] for row in range(first, end)])

    def _lay_out(self, placed: list[_Placed], first: int, end: int) -> Chunk:
        from headrace.ops.pack_kernels import lay_out

        count, inside = end - first, [part.between(first, end) for part in placed]
        outputs: dict[str, Chunk] = {}
        for feature, (key, like) in enumerate(self._likes.items()):
            width, inner = self.node.width(key), like.shape[1:]
            values = blank(count, (width, *inner), like, self.node.padding(key), _path(key))
            numbers = [np.zeros((count, width), np.int32) for _ in range(2)]
            tallies = np.zeros((count, 2), np.int64)
            for pieces, rows in inside:
                if len(rows):
                    column, offsets = pieces.children[feature], np.empty(len(rows), np.int64)
                    lay_out(rows - first, column.lengths(), tallies, offsets, *numbers)
                    column.copy_into(values.reshape(count * width, *inner), offsets)
            outputs |= _outputs(key, *map(Array, (values, *numbers)))
        return _struct(outputs)

    def state(self) -> State:
        return super().state() | {"waiting": self._pool.get(self._ids)}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._ids = self._pool.add(state["waiting"])
