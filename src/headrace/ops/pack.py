"""`pack`: puts several short sequences into each row of a fixed length."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core.chunks import EMPTY, Array, Chunk, Rows, Sequences, Struct, concat
from headrace.core.components import is_exact
from headrace.core.cursor import UnaryCursor
from headrace.core.errors import InvalidArgumentError
from headrace.core.lazy import cached_property
from headrace.core.node import INFINITE, Observe, Size, Unary, frozen
from headrace.core.ragged import splits_from
from headrace.core.stacking import object_array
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

# Each element may close a row, so those that nobody has asked for wait beyond this many slots.
_MOST_SLOTS = 4 * 1024 * 1024

# Rows of this many slots that leave one by one get arrays of their own, which spares a copy.
_LONG_ROW = 64 * 1024
_FEW_ROWS = 4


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


def _struct(columns: dict[str, Chunk]) -> Struct:
    children = list(columns.values())
    return Struct(Layout(dict, tuple(columns)), children, children[0].length)


def _kernels() -> Any:
    from headrace.ops import pack_kernels

    return pack_kernels


class _Pieces(NamedTuple):
    """Spans of arrays, with a column for each feature, and the row that each goes into."""

    arrays: NDArray[np.object_]
    starts: Ints
    lengths: Ints
    rows: Ints

    @staticmethod
    def join(parts: "list[_Pieces]") -> "_Pieces":
        return _Pieces(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]

    def take(self, indices: Any) -> "_Pieces":
        return _Pieces(*[column.take(indices, axis=0) for column in self])

    def copy_into(self, feature: int, target: NDArray[Any], offsets: Ints) -> None:
        """As `Spans.copy_into`."""
        if target.size:
            spans = np.frombuffer(self.arrays, np.intp), self.starts, self.lengths
            flat, width = target.reshape(-1).view(np.uint8), target.nbytes // len(target)
            _kernels().copy_pieces(*spans, feature, flat, offsets, width)

    def sequences(self, feature: int, like: NDArray[Any]) -> Sequences:
        """A copy of one feature's values."""
        splits = splits_from(self.lengths[:, feature])
        values = np.empty((splits[-1], *like.shape[1:]), like.dtype)
        self.copy_into(feature, values, splits)
        return Sequences.from_splits(values, splits)


def _spans(columns: list[Chunk], likes: dict[str, NDArray[Any]]) -> tuple[Any, Ints, Ints]:
    """The first three parts of `_Pieces`, for the columns of some elements. No array is copied."""
    shape = columns[0].length, len(columns)
    arrays, starts, lengths = np.empty(shape, object), *np.zeros((2, *shape), np.int64)
    for feature, (column, (key, like)) in enumerate(zip(columns, likes.items(), strict=True)):
        if type(column) is Rows:
            arrays[:, feature] = object_array(column.items)
            if _kernels().measure(np.frombuffer(arrays, np.intp), id(like), feature, lengths):
                continue
        sequences = converted(as_sequences(column, key), like, key)
        arrays[:, feature] = object_array([np.ascontiguousarray(sequences.values)])
        starts[:, feature], lengths[:, feature] = sequences.starts, sequences.lengths()
    return arrays, starts, lengths


class _PackCursor(UnaryCursor[Pack]):
    """Sequences are given a row as they come, and are laid out when that has closed."""

    saved = ("input", "_likes", "_room", "_opened", "_closed")

    def __init__(self, node: Pack, context: Context) -> None:
        super().__init__(node, context)
        self._likes: dict[str, NDArray[Any]] = {}  # By feature, as the first element has them.
        self._room: Ints = np.empty((0, 0), np.int64)
        self._waiting: list[_Pieces] = []
        self._fresh: list[_Pieces] = []  # These still lie in the arrays that they came in.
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
        results: list[Chunk] = []
        least = count
        while (end := self._opened - self.node.open_rows) < self._closed + least and not results:
            self._unpin()
            start = self.input.position
            chunk = pull_some(self.input, max(count, _LEAST_REQUEST) if self._likes else 1)
            if not chunk.length:
                unfilled = self._opened and self._room[(self._opened - 1) % len(self._room)].all()
                end = self._opened - bool(unfilled and self.node.drop_remainder)
                break
            checked = chunk.refill(call_on_runs(self.context, self._checked, chunk, start.__add__))
            for _, run, failure in runs(checked):
                self._add(run)
                if failure.length:
                    results += [self._close(self._opened - self.node.open_rows, count), failure]
            if not self._fresh:  # Nothing else may ever be kept, so no row is held back for it.
                least = 1
        if end > self._closed:
            most = max(count, _MOST_SLOTS // self._slots)
            results.append(self._close(min(end, self._closed + most), count))
        self._unpin()
        return concat(results)

    def _checked(self, elements: Chunk) -> Chunk:
        """The `_spans` of the elements, which must have the first one's features and dtypes."""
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
        # If the padding does not suit, each element fails here.
        *_, lengths = spans = _spans([features[key] for key in self._paddings], self._likes)
        if node.overlong == "error" and node.method == "first_fit":
            for key, longest, width in zip(self._likes, lengths.max(0), self._widths, strict=True):
                if longest > width:
                    raise InvalidArgumentError(
                        f"{path_of(key)} has length {longest}, but a row holds {width}. Pass "
                        "`overlong='truncate'`, `overlong='drop'` or `method='concat_split'`."
                    )
        return Struct(Layout(tuple, (0, 1, 2)), list(map(Array, spans)), elements.length)

    def _add(self, checked: Any) -> None:
        """Gives elements their rows."""
        if not checked.length:
            return
        arrays, starts, lengths = (column.array for column in checked.children)
        widths = self._widths
        if self.node.overlong == "truncate":
            lengths = np.minimum(lengths, widths)
        kept = lengths.any(axis=1)
        if self.node.overlong == "drop":
            kept &= (lengths <= widths).all(axis=1)
        pieces = _Pieces(arrays, starts, lengths, np.empty(len(kept), np.int64))
        if not kept.all():
            pieces = pieces.take(kept.nonzero()[0])
        if len(pieces.rows):
            self._fresh.append(self._placed(pieces))

    def _placed(self, whole: _Pieces) -> _Pieces:
        state = self._widths, self._room, self._opened
        if self.node.method == "first_fit":
            self._opened = _kernels().first_fit(whole.lengths, *state, whole.rows)
            return whole
        # Each cut is where some feature fills a row.
        most = len(whole.rows) + (whole.lengths.sum(axis=0) // self._widths + 1).sum()
        spans = np.empty((2, most, len(self._widths)), np.int64)
        owners, rows = np.empty((2, most), np.int64)
        count = _kernels().concat_split(whole.starts, whole.lengths, *state, spans, owners, rows)
        self._opened = int(rows[count - 1]) + 1
        starts, lengths = spans[:, :count]
        return _Pieces(whole.arrays[owners[:count]], starts, lengths, rows[:count])

    def _unpin(self) -> None:
        """Copies the fresh pieces, which have to wait, out of the blocks that they came in."""
        if self._fresh:
            fresh, self._fresh = _Pieces.join(self._fresh), []
            self._keep(
                [fresh.sequences(*pair) for pair in enumerate(self._likes.values())], fresh.rows
            )

    def _keep(self, columns: list[Any], rows: Ints) -> None:
        self._waiting.append(_Pieces(*_spans(columns, self._likes), rows))

    def _close(self, end: int, wanted: int) -> Chunk:
        """Lays out the rows before `end`."""
        first, due = self._closed, []
        if end <= first:
            return EMPTY
        for parts in filter(None, [self._waiting, self._fresh]):
            pieces = _Pieces.join(parts)
            (later,) = (pieces.rows >= end).nonzero()
            parts[:] = [pieces.take(later)] if len(later) else []
            due.append(pieces)
        self._closed = end
        if self._slots < _LONG_ROW or wanted >= _FEW_ROWS:
            return self._lay_out(due, first, end)
        return Rows([self._lay_out(due, row, row + 1).rows()[0] for row in range(first, end)])

    def _lay_out(self, parts: list[_Pieces], first: int, end: int) -> Chunk:
        """The rows from `first` to `end`. Pieces of other rows are passed over."""
        count, kernels = end - first, _kernels()
        columns: dict[str, Chunk] = {}
        for feature, (key, like) in enumerate(self._likes.items()):
            width, inner = self.node.features.width(key), like.shape[1:]
            numbers = [np.empty((count, width), np.int32) for _ in range(2)]
            tallies = np.zeros((count, 2), np.int64)
            places = [np.empty(len(part.rows), np.int64) for part in parts]
            for part, offsets in zip(parts, places, strict=True):
                kernels.lay_out(part.rows, first, part.lengths, feature, tallies, offsets, *numbers)
            values = np.empty((count, width, *inner), like.dtype)
            values[:, kernels.pad_numbers(tallies, *numbers) :] = self._paddings[key]
            for part, offsets in zip(parts, places, strict=True):
                part.copy_into(feature, values.reshape(count * width, *inner), offsets)
            columns |= outputs(key, *map(Array, (values, *numbers)))
        return _struct(columns)

    def state(self) -> State:
        likes = list(enumerate(self._likes.values()))
        waiting = [([p.sequences(*pair) for pair in likes], p.rows) for p in self._waiting]
        return super().state() | {"waiting": waiting}

    def restore(self, state: State) -> None:
        super().restore(state)
        for columns, rows in state["waiting"]:
            self._keep(columns, rows)
        if (self._likes or self._opened or self._closed) and not self._is_sound():
            raise ValueError("The open rows of `pack` do not add up.")

    def _is_sound(self) -> bool:
        """The kernels trust these numbers."""
        room, widths = self._room, self._widths
        rows = {row for part in self._waiting for row in part.rows.tolist()}
        return bool(
            0 <= self._closed == self._opened - len(rows)
            and rows == set(range(self._closed, self._opened))
            and all(p.rows.dtype == np.int64 for p in self._waiting)
            and all(p.rows.shape == p.lengths.shape[:1] for p in self._waiting)
            and all(like.dtype.kind in "biuf" for like in self._likes.values())
            and room.dtype == np.int64
            and room.shape == (self.node.open_rows, len(widths))
            and ((room >= 0) & (room <= widths)).all()
        )
