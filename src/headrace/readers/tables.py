"""The readers of tables in files. Each loads PyArrow when it is built."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Node
from headrace.core.spec import Spec
from headrace.core.stacking import as_array
from headrace.dataset import Dataset
from headrace.formats import streams
from headrace.formats.text import text_encoding
from headrace.ops.files import ReadFiles
from headrace.readers.base import block_size, file_reader

if TYPE_CHECKING:
    from headrace.formats.tables.base import TableFormat

_SAMPLED_FILES = 32


def _table_reader(filenames: Any, form: "TableFormat", parallel: Any, name: str | None) -> Node:
    reader = file_reader(filenames, form, parallel, name)
    assert isinstance(reader, ReadFiles)
    # Names in a random order are sampled as they were listed, so that every epoch agrees.
    listed = [file for node in reader.input.walk() for file in node.files] if reader.silent else []
    form.samples = tuple(reader.names or listed)[:_SAMPLED_FILES]
    return reader


def _listed(name: str, value: Any, *kinds: type) -> tuple[Any, ...] | None:
    if value is None:
        return None
    given = value if isinstance(value, Iterable) and not isinstance(value, str) else ()
    items = tuple(item.item() if isinstance(item, np.generic) else item for item in given)
    if not items or not all(type(item) in kinds for item in items) or len(set(items)) < len(items):
        what = " or ".join(kind.__name__ for kind in kinds)
        raise InvalidArgumentError(f"`{name}` must be a list of distinct {what}, not {value!r}.")
    return items


def _by_column(name: str, value: Any) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise InvalidArgumentError(f"`{name}` must be a dict by column name, not {value!r}.")
    return dict(value)


def _character(name: str, value: Any) -> Any:
    if value is not None and not (
        isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'
    ):
        raise InvalidArgumentError(f"`{name}` must be one ASCII character, not {value!r}.")
    return value


def _record_defaults(given: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Each column's type, and the defaults of the optional ones by index."""
    from headrace.formats.tables.base import arrow_type

    if not isinstance(given, list | tuple) or not given:
        raise InvalidArgumentError(
            f"`record_defaults` must list a dtype or a default for each column, not {given!r}."
        )
    types = []
    defaults: dict[str, Any] = {}
    for index, item in enumerate(given):
        argument = f"record_defaults[{index}]"
        if not isinstance(item, type | np.dtype):
            values = as_array(item).ravel().tolist()
            if len(values) > 1:
                raise InvalidArgumentError(f"`{argument}` must be one value, not {item!r}.")
            defaults |= {str(index): value for value in values}
            item = Spec.of(item).dtype
        types.append(arrow_type(argument, item))
    return tuple(types), defaults


class CsvDataset(Dataset):
    """The rows of CSV files, as dicts by the header's names, with types inferred from the start.

    The delimiter, a title above the header and compression are recognized from each file. A
    missing float is NaN and any other missing value None, unless `defaults` has a value for its
    column. `column_types` declares types instead of inferring them. A row that does not fit is an
    error that names its file, line and column.

    `record_defaults` has a dtype for each required column, and a value for each optional one.
    Rows are then tuples, and as in tf.data the default is commas and no header.

    >>> _ = (tmp_path / "a.csv").write_text("city;zip;size\\nLeeds;01234;7\\nYork;20001;\\n")
    >>> list(CsvDataset(tmp_path / "a.csv", defaults={"size": 0}))[1]
    {'city': 'York', 'zip': '20001', 'size': np.int64(0)}
    >>> list(CsvDataset(tmp_path / "a.csv", [np.int32], header=True, field_delim=";",
    ...                 select_cols=[1]))
    [(np.int32(1234),), (np.int32(20001),)]
    """

    def __init__(
        self,
        filenames: Any,
        record_defaults: Any = None,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        header: bool | None = None,
        field_delim: str | None = None,
        use_quote_delim: bool = True,
        na_value: str | Iterable[str] = "",
        select_cols: Iterable[str | int] | None = None,
        exclude_cols: Iterable[str | int] | None = None,
        *,
        column_names: Iterable[str] | None = None,
        column_types: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
        skip_rows: int | None = None,
        decimal: str = ".",
        thousands: str | None = None,
        encoding: str | None = "utf-8",
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        from headrace.formats.tables import base, csv, csv_head, csv_values, text

        names = _listed("column_names", column_names, str)
        selected = _listed("select_cols", select_cols, str, int)
        excluded = _listed("exclude_cols", exclude_cols, str, int)
        if selected and excluded:
            raise InvalidArgumentError("Pass `select_cols` or `exclude_cols`, not both.")
        types = {
            column: base.arrow_type(f"column_types[{column!r}]", dtype)
            for column, dtype in _by_column("column_types", column_types).items()
        }
        fillers, record_types = _by_column("defaults", defaults), None
        if skip_rows is not None:
            skip_rows = arguments.integer("skip_rows", skip_rows, 0)
        if record_defaults is not None:
            if types or fillers:
                raise InvalidArgumentError(
                    "`record_defaults` takes the place of `column_types` and `defaults`."
                )
            record_types, fillers = _record_defaults(record_defaults)
            if selected and len(selected) != len(record_types):
                raise InvalidArgumentError(
                    f"`select_cols` has {len(selected)} columns, but `record_defaults` has "
                    f"{len(record_types)}."
                )
            field_delim = "," if field_delim is None else field_delim
        if header is not None or names or record_types:
            header = arguments.flag("header", header, False)
        if _character("thousands", thousands) == arguments.choice("decimal", decimal, ".,"):
            raise InvalidArgumentError("`thousands` and `decimal` must differ.")
        marks = _listed("na_value", [na_value] if isinstance(na_value, str) else na_value, str)
        missing, words = ("", *(marks or ())), () if record_types else csv_values.NO_NUMBER
        size = block_size(buffer_size)
        form = csv.CsvFormat(
            csv_head.Dialect(
                _character("field_delim", field_delim),
                arguments.flag("use_quote_delim", use_quote_delim),
                header,
                names,
                skip_rows,
            ),
            csv_values.Notation(missing, missing + words, decimal, thousands),
            csv.Columns(selected, excluded or (), types, record_types),
            fillers,
            text_encoding(encoding),
            streams.compression_type(compression_type),
            size or text.PARSE_BYTES,
        )
        super().__init__(_table_reader(filenames, form, num_parallel_reads, name))


class JsonLinesDataset(Dataset):
    """The objects of files with one on each line, as dicts with types inferred from the start.

    Every row has every key. A missing float is NaN and any other missing value None, unless
    `defaults` has a value for its column. A list of numbers is an array. `column_types` declares
    types, among them `object` for any value and `[dtype]` for a list.

    >>> _ = (tmp_path / "a.jsonl").write_text('{"text": "hi", "ids": [7, 8]}\\n{"ids": []}\\n')
    >>> list(JsonLinesDataset(tmp_path / "a.jsonl"))
    [{'text': 'hi', 'ids': array([7, 8])}, {'text': None, 'ids': array([], dtype=int64)}]
    """

    def __init__(
        self,
        filenames: Any,
        columns: Iterable[str] | None = None,
        *,
        column_types: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        from headrace.formats.tables import json_lines, json_values

        types = {
            column: json_values.declared_type(f"column_types[{column!r}]", dtype)
            for column, dtype in _by_column("column_types", column_types).items()
        }
        form = json_lines.JsonLinesFormat(
            _listed("columns", columns, str),
            types,
            _by_column("defaults", defaults),
            streams.compression_type(compression_type),
        )
        super().__init__(_table_reader(filenames, form, num_parallel_reads, name))


class ParquetDataset(Dataset):
    """The rows of Parquet files, as dicts. Only `columns` are read, if given.

    `filters` keeps the rows that meet all of a list of conditions, any of a list of such lists, or
    a PyArrow expression. A missing float is NaN and any other missing value None, unless
    `defaults` has a value for its column.

    >>> import pyarrow as pa, pyarrow.parquet as pq
    >>> pq.write_table(pa.table({"id": [1, 2, 3], "age": [9, 30, 41]}), tmp_path / "a.parquet")
    >>> adults = ParquetDataset(tmp_path / "a.parquet", ["id"], [("age", ">=", 18)])
    >>> list(adults.batch(8))
    [{'id': array([2, 3])}]
    """

    def __init__(
        self,
        filenames: Any,
        columns: Iterable[str] | None = None,
        filters: Any = None,
        *,
        defaults: Mapping[str, Any] | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        from headrace.formats.tables import parquet

        form = parquet.ParquetFormat(
            _listed("columns", columns, str),
            parquet.row_filter(filters),
            _by_column("defaults", defaults),
        )
        super().__init__(_table_reader(filenames, form, num_parallel_reads, name))
