"""Lets workers keep a stage from one run to the next, for as long as it has not changed."""

import weakref
from collections.abc import Callable
from typing import Any

from headrace.runtime.processes.pool import Ticket
from headrace.runtime.threads import spawn


class Version:
    """A stage as it was once pickled. Workers drop it when this object is gone."""

    def __init__(self, digest: object, cancel: Callable[[Ticket], None]) -> None:
        self.digest = digest
        self.ticket = ticket = Ticket()
        # On a thread of its own, since the collector may strike while any lock is held.
        weakref.finalize(self, spawn, lambda: cancel(ticket)).atexit = False


class Residence:
    """Belongs to a node, and holds what one of its runs leaves to the next."""

    _latest: Version | None = None
    elements_a_second = 0.0
    """The speed of one worker."""

    def __reduce__(self) -> Any:
        return Residence, ()

    def version_of(self, digest: object, cancel: Callable[[Ticket], None]) -> Version:
        version = self._latest
        if version is None or version.digest != digest:
            version = self._latest = Version(digest, cancel)
        return version
