"""Which texts are values of which type. Arrow's own parser is quicker, but takes more than this."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headrace.formats.arrow import nulls_of
from headrace.formats.tables.base import EXACT_IN_FLOAT

TRUE = ["true", "True", "TRUE"]
FALSE = ["false", "False", "FALSE"]

NO_NUMBER = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaN", "nan")

_GLANCE = 16

Mask = NDArray[np.bool_]


def is_textual(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.binary())


def _without(texts: pa.Array, mask: pa.Array | Mask) -> pa.Array:
    return pc.if_else(mask, None, texts)


@dataclass(frozen=True)
class Notation:
    missing: tuple[str, ...]
    missing_numbers: tuple[str, ...]
    decimal: str
    thousands: str | None

    def is_plain(self, delimiter: str) -> bool:
        """Whether every run of digits, signs and decimal marks is part of one number."""
        marks = delimiter + "".join(self.missing)
        clear = delimiter not in f"+-eE{self.decimal}" and not any(map(str.isdigit, marks))
        return clear and not self.thousands

    def text(self, texts: pa.Array) -> pa.Array:
        """With a null for each missing value."""
        return _without(texts, pc.is_in(texts, pa.array(self.missing, texts.type)))

    def read(self, fields: pa.Array, kind: pa.DataType, declared: bool) -> tuple[pa.Array, Mask]:
        """Converts binary fields, and says which of them are misfits, for which it gives nulls.

        A `declared` type takes numbers that would lose their leading zeros or last digits.
        """
        if is_textual(kind):
            present = self.text(fields)
            values = present if kind == pa.binary() else _decoded(present)
        else:
            texts = fields.view(pa.string())
            trimmed = pc.ascii_trim(texts, " \t")
            missing = pa.array(self.missing_numbers)
            present = _without(
                trimmed, pc.or_(pc.is_in(texts, missing), pc.is_in(trimmed, missing))
            )
            values = self._parsed(present, kind, declared)
        return values, nulls_of(values) & ~nulls_of(present)

    def _parsed(self, texts: pa.Array, kind: pa.DataType, declared: bool) -> pa.Array:
        if pa.types.is_null(kind):
            return pa.nulls(len(texts))
        if pa.types.is_boolean(kind):
            known = pc.is_in(texts, pa.array([*TRUE, *FALSE, *("10" if declared else "")]))
            return pc.if_else(known, texts, None).cast(kind)
        whole = r"\d+" if declared else r"0|[1-9]\d*"
        if self.thousands:
            whole += rf"|[1-9]\d?\d?(?:{re.escape(self.thousands)}\d\d\d)+"
        pattern = f"(?:{whole})"
        if pa.types.is_floating(kind):
            point = re.escape(self.decimal)
            pattern = (
                rf"(?i:(?:{pattern}(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?|inf|infinity|nan)"
            )
        fitting = pc.match_substring_regex(texts, f"^[-+]?{pattern}$")
        plain = pc.ascii_ltrim(pc.if_else(fitting, texts, None), "+")
        if self.thousands:
            plain = pc.replace_substring(plain, self.thousands, "")
        if pa.types.is_integer(kind):
            return _integers(plain, kind)
        if self.decimal != ".":
            plain = pc.replace_substring(plain, self.decimal, ".")
        values = plain.cast(kind)
        huge = pc.greater_equal(pc.abs(values), float(EXACT_IN_FLOAT))
        if declared or not huge.true_count:
            return values
        return _without(values, pc.and_(huge, pc.match_substring_regex(plain, r"^-?\d+$")))

    def infer(self, fields: pa.Array) -> pa.DataType | None:
        """The narrowest type that holds all the fields, or null if they are all missing."""
        for kind in pa.null(), pa.bool_(), pa.int64(), pa.float64():
            if not any(
                self.read(part, kind, False)[1].any() for part in (fields[:_GLANCE], fields)
            ):
                return kind
        return None

    def rivals(self, fields: pa.Array) -> list[str]:
        """The arguments with which these fields of text would be numbers."""
        others = {
            'decimal=","': replace(self, decimal=",", thousands=None),
            'thousands=","': replace(self, decimal=".", thousands=","),
        }
        found = [advice for advice, other in others.items() if other.infer(fields)]
        if not found and replace(self, decimal=",", thousands=".").infer(fields):
            return ['decimal=",", thousands="."']
        return found


def _decoded(fields: pa.Array) -> pa.Array:
    try:
        return fields.cast(pa.string())
    except pa.ArrowInvalid:
        found = fields.to_pylist()
        bad = [data is not None and data.decode(errors="ignore").encode() != data for data in found]
        return _without(fields, np.array(bad)).cast(pa.string())


def _integers(digits: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return digits.cast(kind)
    except pa.ArrowInvalid:
        limits = np.iinfo(kind.to_pandas_dtype())
        numbers = [int(text) if text and len(text) < 99 else None for text in digits.to_pylist()]
        return pa.array(
            [n if n is None or limits.min <= n <= limits.max else None for n in numbers], kind
        )
