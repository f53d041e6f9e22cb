"""`pack`: puts several short sequences into each row of a fixed length."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import EMPTY, Array, Chunk, Rows, Sequences, Struct, concat
from headrace.core.chunks.pool import Pool
from headrace.core.components import (
    is_exact,
)
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Observe, Size, Unary, frozen
from headrace.core.stage import Context, State
from headrace.core.structure import Layout
from headrace.ops.batch import pull_some, runs
from headrace.ops.calls import call_on_runs
from headrace.ops.early import early_specs
from headrace.ops.pack_features import (
    Features,
    as_sequences,
    converted,
    empty_like,
    outputs,
    path_of,
)

Ints = NDArray[np.int64]

# Placing elements has a fixed cost that only this many make small.
_LEAST_REQUEST = 128

# Each element may close a row. Requests are cut so that those rows have at most this many slots.
_MOST_SLOTS = 4 * 1024 * 1024

# A row of this many slots is laid out in arrays of its own, which spares copying it out of a block.
_LONG_ROW = 64 * 1024


@frozen
class Pack(Unary):
    kind = "pack"

    features: Features
    method: str
    open_rows: int
    overlong: str
    drop_remainder: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        specs = early_specs(self.input)
        if specs is not None and (Layout.of(specs) or is_exact(specs)):
            self.features.packed_specs(specs)

    @cached_property
    def size(self) -> Size:
        return INFINITE if self.input.size == INFINITE and self.overlong != "drop" else None

    def spec(self, observe: Observe) -> Any:
        return self.features.packed_specs(self.input.spec(observe))

    def arguments(self) -> dict[str, Any]:
        names = "method", "open_rows", "overlong", "drop_remainder"
        return vars(self.features) | {name: getattr(self, name) for name in names}

    def open(self, context: Context) -> "_PackCursor":
        return _PackCursor(self, context)


def _struct(columns: Mapping[str, Chunk]) -> Struct:
    children = list(columns.values())
    return Struct(Layout(dict, tuple(columns)), children, children[0].length)


class _Placed(NamedTuple):
    """Sequences by feature, and the row that each goes into."""

    pieces: Any
    rows: Ints

    def between(self, first: int, end: int) -> "_Placed":
        (inside,) = ((first <= self.rows) & (self.rows < end)).nonzero()
        if len(inside) == len(self.rows):
            return self
        return _Placed(self.pieces.take(inside) if len(inside) else EMPTY, self.rows[inside])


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

    @cached_property
    def _widths(self) -> Ints:
        """Like the next two, it must not be used before there are `_likes`."""
        return np.array(list(map(self.node.features.width, self._likes)), np.int64)

    @cached_property
    def _paddings(self) -> dict[str, Any]:
        return {key: self.node.features.padding(key, like) for key, like in self._likes.items()}

    @cached_property
    def _slots(self) -> int:
        return int(self._widths.sum())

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
            first = node.features.split(elements.slice(0, 1))
            self._likes = {key: empty_like(column, key) for key, column in first.items()}
            self._room = np.zeros((node.open_rows, len(first)), np.int64)
        features = node.features.split(elements)
        if features.keys() != self._likes.keys():
            raise InvalidArgumentError(
                f"The first element has the features {list(self._likes)}, "
                f"but this one has {list(features)}."
            )
        columns = {}
        for key in self._paddings:  # If the padding does not suit, each element fails here.
            column = as_sequences(features[key], key)
            column = columns[key] = converted(column, self._likes[key], key)
            longest, width = int(column.lengths().max()), node.features.width(key)
            if longest > width and node.overlong == "error" and node.method == "first_fit":
                raise InvalidArgumentError(
                    f"{path_of(key)} has length {longest}, but a row holds {width}. Pass "
                    "`overlong='truncate'`, `overlong='drop'` or `method='concat_split'`."
                )
        return _struct(columns)

    def _add(self, elements: Any) -> Chunk:
        """Places checked elements, and gives the rows that this closes."""
        if not elements.length:
            return EMPTY
        columns, widths = elements.children, self._widths
        starts = np.array([column.starts for column in columns], np.int64).T
        lengths = np.array([column.ends for column in columns], np.int64).T - starts
        if self.node.overlong == "truncate":
            lengths = np.minimum(lengths, widths)
        kept = lengths.any(axis=1)
        if self.node.overlong == "drop":
            kept &= (lengths <= widths).all(axis=1)
        if not kept.any():
            return EMPTY
        starts, ends, rows = self._place(
            *(np.ascontiguousarray(a[kept]) for a in (starts, lengths))
        )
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

    def _place(self, starts: Ints, lengths: Ints) -> tuple[Ints, Ints, Ints]:
        """The starts, the ends and the row of each piece that the elements go into rows as."""
        from headrace.ops.pack_kernels import concat_split, first_fit

        ends, widths = starts + lengths, self._widths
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
        from headrace.ops.pack_kernels import lay_out, pad_numbers

        count, inside = end - first, [part.between(first, end) for part in placed]
        columns: dict[str, Chunk] = {}
        for feature, (key, like) in enumerate(self._likes.items()):
            width, inner = self.node.features.width(key), like.shape[1:]
            numbers = [np.empty((count, width), np.int32) for _ in range(2)]
            tallies, copies = np.zeros((count, 2), np.int64), []
            for pieces, rows in inside:
                if len(rows):
                    column, offsets = pieces.children[feature], np.empty(len(rows), np.int64)
                    lay_out(rows - first, column.lengths(), tallies, offsets, *numbers)
                    copies.append((column, offsets))
            pad_numbers(tallies, *numbers)
            values = np.empty((count, width, *inner), like.dtype)
            values[:, tallies[:, 0].min() :] = self._paddings[key]
            for column, offsets in copies:
                column.copy_into(values.reshape(count * width, *inner), offsets)
            columns |= outputs(key, *map(Array, (values, *numbers)))
        return _struct(columns)

    def state(self) -> State:
        return super().state() | {"waiting": self._pool.get(self._ids)}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._ids = self._pool.add(state["waiting"])
        if (self._likes or self._opened or self._closed) and not self._is_sound():
            raise ValueError("The open rows of `pack` do not add up.")

    def _is_sound(self) -> bool:
        """The kernels trust these numbers."""
        room, rows, widths = self._room, self._rows, self._widths
        return bool(
            0 <= self._closed <= self._opened <= self._closed + self.node.open_rows
            and room.dtype == rows.dtype == np.int64
            and (room.shape, rows.shape) == ((self.node.open_rows, len(widths)), self._ids.shape)
            and ((room >= 0) & (room <= widths)).all()
            and ((rows >= self._closed) & (rows < self._opened)).all()
        )
