"""One worker as a Ray actor, from both sides."""

import os
import pickle
import sys
from concurrent.futures import Future
from functools import lru_cache
from typing import Any

import numpy as np

from headrace.core.errors import FailedPreconditionError
from headrace.runtime.allocator import keep_freed_blocks
from headrace.runtime.cluster.session import current_session, import_ray
from headrace.runtime.processes.protocol import Load, Reply, Run, WorkerDied

_INLINE_BYTES = 100 * 1024
"""Ray sends up to this much with the call itself."""

_inherited: list["Actor"] = []
"""In a fork, the parent's actors. Ray would report a dropped handle over the parent's connection,
which ends the actor, and leaves the parent deaf to all later news from the cluster."""


def _for_sending(message: Load | Run | Reply) -> Any:
    """Ray is quickest with bytes, or with arrays where they go through its object store."""
    arrays = [np.frombuffer(part, np.uint8) for part in message.parcel]
    if sum(map(len, arrays)) > _INLINE_BYTES:
        return message._replace(parcel=arrays)
    return pickle.dumps(message._replace(parcel=list(map(bytearray, arrays))))


def _received(sent: Any) -> Any:
    """Ray's arrays are read-only, and would pin its object store."""
    if isinstance(sent, bytes):
        return pickle.loads(sent)
    return sent._replace(parcel=[part.copy() for part in sent.parcel])


class HeadraceWorker:
    """The actor. Ray's tools show it under this name."""

    def __init__(self) -> None:
        from headrace.runtime.processes.host import Host

        keep_freed_blocks()
        self._host = Host()
        self._module_path = list(sys.path)

    def answer(self, sent: Any) -> Any:
        request = _received(sent)
        if isinstance(request, Load):  # The node's libraries and settings prevail.
            path = list(dict.fromkeys([*self._module_path, *request.module_path]))
            request = request._replace(module_path=path, environment=dict(os.environ))
        return _for_sending(self._host.answer(request))

    def forget(self, program: int) -> None:
        self._host.forget(program)

    def ping(self) -> None:
        pass


@lru_cache(maxsize=1)
def _actor_class(ray: Any) -> Any:
    # The second thread hears `forget` during `answer`.
    options = {"num_cpus": 1, "max_concurrency": 2, "enable_task_events": False}
    return ray.remote(**options)(HeadraceWorker)


class Actor:
    """The trainer's handle. Ray starts the actor once a CPU is free, which may be never."""

    _deaths = 0
    """A node takes all its actors with it. So after any death each must answer a ping again, lest
    an element be blamed for a row of workers that were dead already."""

    def __init__(self) -> None:
        self._ray = import_ray()
        self._session = current_session()
        if self._session is None:
            raise FailedPreconditionError("Ray was shut down while a pipeline was running on it.")
        self._handle = _actor_class(self._ray).remote()
        self._asked = False
        self._ping()

    @property
    def alive(self) -> bool:
        """One that never started counts as alive, so that `ask` can tell why it did not."""
        if not self._connected():
            return False
        if self._asked and self._deaths_at_ping != Actor._deaths:
            self._ping()
        return not (self._asked and self._pong.done() and self._pong.exception())

    @property
    def ready(self) -> bool:
        return self._pong.done() and self.alive and self._pong.done()  # `alive` may ping again.

    def ask(self, request: Load | Run) -> Reply:
        if not self._connected():
            raise WorkerDied("ended with its Ray session")
        self._asked = True
        if isinstance(request, Load):  # The trainer's variables may hold secrets.
            request = request._replace(environment={})
        try:
            reply: Reply = _received(
                self._ray.get(self._handle.answer.remote(_for_sending(request)))
            )
        except self._ray.exceptions.RayError as error:
            Actor._deaths += 1
            raise WorkerDied(f"was lost, and Ray says: {str(error).strip().rstrip('.')}") from None
        return reply

    def forget(self, program: int) -> None:
        if self._connected():
            self._handle.forget.remote(program)

    def kill(self, deadline: float = 0) -> None:
        if self._connected():
            self._ray.kill(self._handle)
        self._session = None

    def disown(self) -> None:
        self._session = None
        _inherited.append(self)

    def close(self) -> None:
        self.kill()

    def dismiss(self) -> None:
        """An actor has nothing to finish."""

    def release_memory(self) -> None:
        """Ray frees a message with the last reference to it."""

    def _connected(self) -> bool:
        """Any call to Ray after `ray.shutdown()` would start a new cluster."""
        return self._session is not None and self._session == current_session()

    def _ping(self) -> None:
        self._deaths_at_ping = Actor._deaths
        self._pong: Future[None] = self._handle.ping.remote().future()
