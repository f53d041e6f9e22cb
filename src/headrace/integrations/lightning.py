"""Lightning holds one batch ahead of a loader without a `len`, and saves the loader regardless.

A resumed run would never see that batch, so the state has to be the one before it.
"""

import traceback
from typing import Any

from headrace.core.chunks import Rows
from headrace.iterator import Iterator


def is_fetching_ahead() -> bool:
    """Whether this call comes from Lightning as it takes that first batch. It gives no sign."""
    callers = (frame.f_code.co_qualname for frame, _ in traceback.walk_stack(None))
    return "_PrefetchDataFetcher.__iter__" in callers


class ReturningIterator(Iterator):
    def state_before(self, unused: list[Any], *, allow_pickle: bool) -> dict[str, Any]:
        """The state as if the last elements, which are given, had not been delivered."""
        with self._exclusive() as stage:
            stage.unread(Rows(list(unused)).lend())
        try:
            return self.state_dict(allow_pickle=allow_pickle)
        finally:
            stage.fill(len(unused))
