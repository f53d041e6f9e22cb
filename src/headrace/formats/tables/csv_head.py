"""Reads the top of a CSV file: its delimiter, any title, and its header."""

import csv
import re
from codecs import BOM_UTF8
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from headrace.core.errors import InvalidArgumentError
from headrace.formats.tables.csv_values import NO_NUMBER

_DELIMITERS = ",;\t|"
_ROWS = 50
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


class Head(NamedTuple):
    delimiter: str
    names: list[str]
    """Empty if the file has no row."""

    size: int
    """The bytes before the data."""

    lines: int


class _Row(NamedTuple):
    cells: list[str]
    end_line: int

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def unnamed(index: int) -> str:
    return f"column_{index}"


@dataclass(frozen=True)
class Dialect:
    """What the caller has said about the files. None stands for what is to be found out."""

    delimiter: str | None
    quoted: bool
    header: bool | None
    column_names: tuple[str, ...] | None
    skip_rows: int | None

    def head(self, text: bytes, name: str, *, named: bool) -> Head:
        """`named` is false if the header's text does not matter."""
        bom = len(BOM_UTF8) if text.startswith(BOM_UTF8) else 0
        first = self.skip_rows or 0
        lines = [line[0] for line in islice(_LINE.finditer(text, bom), first + 20 * _ROWS)]
        if b"\0" in b"".join(lines[:1]) and named:
            raise _wrong_encoding(name)
        marks = self.delimiter or [m for m in _DELIMITERS if m == "," or m.encode() in text]
        readings = {mark: self._rows(lines, first, mark) for mark in marks}
        delimiter = max(readings, key=lambda mark: _regularity(readings[mark]))
        rows = readings[delimiter]
        names = list(self.column_names or ())
        if rows and self.header is not False:
            header = rows[0] if self.skip_rows is not None else _below_title(rows)
            if self.delimiter is None and _may_be_one_column(rows, header, readings[","]):
                raise InvalidArgumentError(
                    f"{name} may be one column whose values hold {delimiter!r}, or a table below "
                    f'a title. Pass `field_delim=",", skip_rows=0` for the first, or '
                    f"`field_delim={delimiter!r}` for the second."
                )
            below = rows[rows.index(header) + 1 :]
            if self.header is None and self.skip_rows is None and _may_be_more_header(below):
                raise InvalidArgumentError(
                    f"Line {below[0].end_line} of {name} has words above columns of numbers. If "
                    f"they are the names, pass `skip_rows={header.end_line}`. If they are units, "
                    f"pass `skip_rows={below[0].end_line}` and `column_names`. If they are data, "
                    "pass `header=True`."
                )
            first = header.end_line
            names = names or self._names(header.cells, name, named)
        elif rows and not names:
            names = list(map(unnamed, range(_width(rows))))
        return Head(delimiter, names, bom + sum(map(len, lines[:first])), first)

    def _rows(self, lines: list[bytes], first: int, delimiter: str) -> list[_Row]:
        reader = csv.reader(
            (line.decode(errors="surrogateescape") for line in lines[first:]),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
        )
        found = (_Row(list(map(str.strip, row)), first + reader.line_num) for row in reader)
        rows: list[_Row] = []
        with suppress(csv.Error):  # A field is past the module's limit. The rows so far will do.
            for row in islice((row for row in found if row.filled), _ROWS):
                rows.append(row)
        return rows

    def _names(self, cells: list[str], name: str, named: bool) -> list[str]:
        if not named:
            return list(map(unnamed, range(len(cells))))
        names = [cell or unnamed(index) for index, cell in enumerate(cells)]
        try:
            "".join(names).encode()
        except UnicodeError:
            raise _wrong_encoding(name) from None
        counting = names == [str(index) for index in range(len(names))]  # As pandas writes.
        if self.header is None and all(map(_NUMBER.fullmatch, names)) and not counting:
            raise InvalidArgumentError(
                f"The header of {name} would be {names!r:.200}, which looks like data. Pass "
                "`header=False` or `column_names` if it is, or `header=True` if not. For a single "
                'column with decimal commas, pass `field_delim=";", decimal=","`.'
            )
        if repeated := [column for column, count in Counter(names).items() if count > 1]:
            raise InvalidArgumentError(
                f"The header of {name} has {repeated[0]!r} more than once. Pass `column_names`, "
                "with `header=True` if that line is a header."
            )
        return names


def _wrong_encoding(name: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f'The header of {name} is not UTF-8. Pass the file\'s `encoding`, such as "cp1252" or '
        '"utf-16".'
    )


def _width(rows: list[_Row]) -> int:
    """The most common number of fields, and the greatest of those."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _regularity(rows: list[_Row]) -> tuple[int, int]:
    """Ranks a delimiter by the rows that it splits alike. Failing that, the fewer the better."""
    width = _width(rows)
    widths = [len(row.cells) for row in rows]
    if width > 1 and (widths[0] > 1 or widths.count(width) > 1):
        return widths.count(width), width
    return 0, widths.count(1)


def _may_be_one_column(rows: list[_Row], header: _Row, by_commas: list[_Row]) -> bool:
    """Whether the first title may be the real header. Only numbers below a name rule that out."""
    if header is rows[0] or len(rows[0].cells) > 1 or _width(by_commas) > 1:
        return False
    if rows[0].cells[0].startswith("sep="):  # How Excel is told the delimiter.
        return False
    return not _names_above_numbers(rows[rows.index(header) :])


def _names_above_numbers(rows: list[_Row]) -> int:
    """How many columns have a word in the first of these rows, and only numbers below it."""
    count = 0
    for cells in zip(*[row.cells for row in rows], strict=False):
        words = [not _NUMBER.fullmatch(cell) for cell in cells if cell and cell not in NO_NUMBER]
        count += cells[0] not in ("", *NO_NUMBER) and words[0] and set(words[1:]) == {False}
    return count


def _may_be_more_header(rows: list[_Row]) -> bool:
    """Whether the first of these rows looks like names or units, rather than data."""
    return (
        bool(rows)
        and not any(map(_NUMBER.fullmatch, rows[0].cells))
        and _names_above_numbers(rows) > 1
    )


def _below_title(rows: list[_Row]) -> _Row:
    """The first row that is no title: one cell at the left, or far fewer than the table has."""
    width = _width(rows)
    for row in rows:
        lone = width > 1 and row.filled == 1 and row.cells[0]
        if not lone and 2 * len(row.cells) > width:
            return row
    return rows[0]
