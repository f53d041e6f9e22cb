"""Saves the standard library's dates, times, decimals and UUIDs, which table readers give."""

import datetime as dt
import sys
from collections.abc import Callable
from typing import Any

_CLOCKS: dict[str, Any] = {kind.__name__: kind for kind in (dt.datetime, dt.date, dt.time)}


def parts_of(value: Any) -> tuple[Any, ...] | None:
    """A tag of `DECODERS` and its arguments, or None for a value of another type."""
    kind = type(value)
    if kind is dt.timedelta:
        return "timedelta", value.days, value.seconds, value.microseconds
    if kind in _CLOCKS.values():
        zone = getattr(value, "tzinfo", None)
        named = getattr(zone, "key", None)
        if zone is None or named or type(zone) is dt.timezone:
            return "clock", kind.__name__, value.isoformat(), named, getattr(value, "fold", 0)
    for module, name in ("decimal", "Decimal"), ("uuid", "UUID"):
        if kind is getattr(sys.modules.get(module), name, None):
            return module, str(value)
    return None


def _clock(kind: str, text: str, zone: str | None, fold: int) -> Any:
    from zoneinfo import ZoneInfo

    value = _CLOCKS[kind].fromisoformat(text)
    value = value.replace(tzinfo=ZoneInfo(zone)) if zone else value
    return value.replace(fold=fold) if fold else value


def _decimal(text: str) -> Any:
    from decimal import Decimal

    return Decimal(text)


def _uuid(text: str) -> Any:
    from uuid import UUID

    return UUID(text)


DECODERS: dict[str, Callable[..., Any]] = {
    "clock": _clock,
    "decimal": _decimal,
    "timedelta": dt.timedelta,
    "uuid": _uuid,
}
