"""Tables and columns in memory, where `np.asarray` would lose names, missing values or digits."""

from typing import Any

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.ownership import is_instance_of

_ARROW_TABLES = ("Table", "RecordBatch")
_ARROW_COLUMNS = ("Array", "ChunkedArray")


def sliceable(leaf: Any) -> Any:
    """A chunk of the rows of an Arrow table or column, or else what `from_batch` may slice."""
    if is_instance_of(leaf, "pandas", "DataFrame"):
        return _matrix(leaf)
    is_table = any(is_instance_of(leaf, "pyarrow", name) for name in _ARROW_TABLES)
    is_column = any(is_instance_of(leaf, "pyarrow", name) for name in _ARROW_COLUMNS)
    if not (is_table or is_column or _has_own_nulls(leaf)):
        return leaf
    import pyarrow as pa

    from headrace.core.chunks.arrow import to_chunk

    rows: Any = to_chunk(leaf if is_table else pa.table({"values": leaf}))
    return (rows if is_table else rows.children[0]).lend()


def _has_own_nulls(leaf: Any) -> bool:
    """Whether it is a pandas column of integers or booleans that may hold `pd.NA`."""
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
                "Pass `dict(frame)` to keep each column's dtype."
            )
    return matrix
