"""Which texts are values of which type. The kernel reads only the plainest of them."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pyarrow as pa

from headrace.formats.tables.base import EXACT_IN_FLOAT, integer_range

NO_NUMBER = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "NaN", "nan")

_TRUTHS = {
    spell(str(truth)): truth for truth in (True, False) for spell in (str, str.lower, str.upper)
}


@cache
def _patterns(decimal: str, thousands: str | None, declared: bool) -> list[re.Pattern[str]]:
    """Of whole numbers, and of floats."""
    whole, point = r"\d+" if declared else r"0|[1-9]\d*", re.escape(decimal)
    if thousands:
        whole += rf"|[1-9]\d?\d?(?:{re.escape(thousands)}\d\d\d)+"
    real = rf"(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?|inf|infinity|nan"
    return [re.compile(f"[-+]?(?:{body})", re.ASCII | re.IGNORECASE) for body in (whole, real)]


@dataclass(frozen=True)
class Notation:
    missing: tuple[str, ...]
    missing_numbers: tuple[str, ...]
    decimal: str
    thousands: str | None

    @property
    def fraction(self) -> bytes:
        """Stands for any plain fraction. Like some of those, it is a number to a rival too."""
        return f"1{self.decimal}000".encode()

    @property
    def suspect_lengths(self) -> int:
        """A bit for each length at which a number may stand for a missing value."""
        numeric = [mark for mark in self.missing if any(map(str.isdigit, mark))]
        return sum({1 << min(len(mark.strip()), 62) for mark in numeric})

    def value(self, field: bytes, kind: pa.DataType, declared: bool) -> Any:
        """The number or truth in a field, or None if it is missing. A misfit is a `ValueError`.

        A `declared` type takes numbers that would lose their leading zeros or last digits.
        """
        raw = field.decode()
        text = raw.strip(" \t")
        if raw in self.missing_numbers or text in self.missing_numbers:
            return None
        whole, real = _patterns(self.decimal, self.thousands, declared)
        plain = text.replace(self.thousands or "", "").replace(self.decimal, ".")
        if pa.types.is_floating(kind) and real.fullmatch(text):
            number = float(plain)
            if declared or abs(number) < EXACT_IN_FLOAT or not whole.fullmatch(text):
                return number
        elif pa.types.is_integer(kind) and whole.fullmatch(text):
            if int(plain) in integer_range(kind):
                return int(plain)
        elif pa.types.is_boolean(kind) and (text in _TRUTHS or (declared and text in ("0", "1"))):
            return _TRUTHS.get(text, text == "1")
        raise ValueError(text)

    def infer(self, fields: Collection[bytes]) -> pa.DataType | None:
        """The narrowest type that holds all the fields, or null if they are all missing."""
        for kind in pa.null(), pa.bool_(), pa.int64(), pa.float64():
            with suppress(ValueError):
                for field in fields:
                    self.value(field, kind, False)
                return kind
        return None

    def rivals(self, fields: Collection[bytes]) -> list[str]:
        """The arguments with which these fields of text would be numbers."""
        others = {
            'decimal=","': replace(self, decimal=",", thousands=None),
            'thousands=","': replace(self, decimal=".", thousands=","),
        }
        found = [advice for advice, other in others.items() if other.infer(fields)]
        if not found and replace(self, decimal=",", thousands=".").infer(fields):
            return ['decimal=",", thousands="."']
        return found
