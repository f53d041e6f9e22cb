"""From single outcomes, as `Stage.next` gives them, to the chunks that `pull` returns."""

from typing import Any

from headrace.core.chunks import (
    EMPTY,
    Chunk,
    Failure,
    Marker,
    Ownership,
    Rows,
    failed,
    with_failures,
)


def from_outcomes(outcomes: list[Any], ownership: Ownership = Ownership.OWNED) -> Chunk:
    """A chunk of these elements and failures. It takes the list over."""
    if Failure not in map(type, outcomes):
        return Rows(outcomes, ownership)
    failures = {at: item for at, item in enumerate(outcomes) if type(item) is Failure}
    good = [item for item in outcomes if type(item) is not Failure]
    return with_failures(Rows(good, ownership), failures)


def from_ending(ending: Marker) -> Chunk:
    """For a stage that may have a failure to give in place of `END`."""
    return failed(ending) if isinstance(ending, Failure) else EMPTY
