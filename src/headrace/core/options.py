"""Settings for a whole pipeline."""

from dataclasses import dataclass, fields
from typing import Any

from headrace.core import arguments


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings for `Dataset.with_options`. None leaves a setting as it is.

    autotune: If False, `hr.AUTOTUNE` means one thread for each core, and a prefetch of two.
    rewrites: If False, the plan runs just as it was written. The output is the same either way.
    deterministic: If False, parallel stages that do not say otherwise may deliver out of order.
    cpu_budget: The cores that tuned stages may keep busy, together with those of other iterators.
    ram_budget: The bytes that tuned stages may buffer, together with those of other iterators.

    >>> hr.Dataset.range(5).with_options(hr.Options(cpu_budget=2)).options()
    Options(autotune=None, rewrites=None, deterministic=None, cpu_budget=2, ram_budget=None)
    """

    autotune: bool | None = None
    rewrites: bool | None = None
    deterministic: bool | None = None
    cpu_budget: int | None = None
    ram_budget: int | None = None

    def __post_init__(self) -> None:
        for name, value in self._given().items():
            if name.endswith("_budget"):
                object.__setattr__(self, name, arguments.integer(name, value, 1))
            else:
                object.__setattr__(self, name, arguments.flag(name, value))

    def merge(self, other: "Options") -> "Options":
        """These settings, with those that `other` gives in their place.

        >>> Options(cpu_budget=2, rewrites=True).merge(Options(rewrites=False)).rewrites
        False
        """
        return Options(**self._given() | other._given())

    def _given(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}
