"""Tables and columns in memory, where `np.asarray` would lose names, missing values or digits."""

from typing import Any

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.ownership import is_instance_of

_TABLES = ("Table", "RecordBatch")


def arrow_rows(leaf: Any) -> Any:
    """A borrowed chunk of the rows of what is best read through Arrow, or else None."""
    is_table = _is_arrow(leaf, *_TABLES)
    if not (is_table or _is_arrow(leaf, "Array", "ChunkedArray") or _has_own_nulls(leaf)):
        return None
    import pyarrow as pa

    from headrace.core.chunks.arrow import to_chunk

    rows: Any = to_chunk(leaf if is_table else pa.table({"values": leaf}))
    return (rows if is_table else rows.children[0]).lend()


def exact_array(leaf: Any) -> Any:
    """As `np.asarray`. An Arrow table has no one dtype, so it is a single object."""
    if _is_arrow(leaf, *_TABLES):
        return np.fromiter([leaf], object).reshape(())
    if is_instance_of(leaf, "pandas", "DataFrame"):
        return _matrix(leaf)
    return rows.stack() if (rows := arrow_rows(leaf)) else np.asarray(leaf)


def _is_arrow(leaf: Any, *classes: str) -> bool:
    return any(is_instance_of(leaf, "pyarrow", name) for name in classes)


def _has_own_nulls(leaf: Any) -> bool:
    """Whether it is a pandas column of integers or booleans that holds `pd.NA`."""
    if not is_instance_of(leaf, "pandas", "Series") or isinstance(leaf.dtype, np.dtype):
        return False
    return leaf.dtype.kind in "biu" and leaf.hasnans


def _matrix(frame: Any) -> Any:
    """Its columns promoted to one dtype, as in tf.data."""
    matrix = np.asarray(frame)
    for values, (name, column) in zip(matrix.T, frame.items(), strict=True):
        converted = column.dtype.kind in "iu" and matrix.dtype.kind == "f"
        if converted and values.tolist() != column.tolist():  # Python compares these exactly.
            raise InvalidArgumentError(
                f"Column {name!r} of the DataFrame would lose digits in rows of {matrix.dtype}. "
                "Use `dict(frame)` to keep each column's dtype."
            )
    return matrix
