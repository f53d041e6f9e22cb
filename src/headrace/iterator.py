"""One run of a dataset, as the training loop sees it."""

import atexit
import os
import threading
import weakref
from collections.abc import Iterator as PythonIterator
from collections.abc import Mapping
from contextlib import contextmanager
from time import monotonic
from types import TracebackType
from typing import Any, NoReturn, Self

from headrace import checkpoint
from headrace.core.chunks import Failure, Marker
from headrace.core.errors import Cancelled, Error, FailedPreconditionError
from headrace.core.node import Node
from headrace.core.scope import Scope
from headrace.core.stage import GRACE_SECONDS, Stage
from headrace.ops.ranks.dealing import dealers
from headrace.ops.ranks.epochs import Pass, UnknownEpoch, is_in_doubt
from headrace.ops.ranks.steps import refuse_unequal_run
from headrace.optimize import open_rewritten
from headrace.runtime.threads import on_worker_thread, spawn
from headrace.runtime.watch import Watch
from headrace.stats.profile import Profile

_open_iterators: "weakref.WeakSet[Iterator]" = weakref.WeakSet()
_inherited: list[Stage] = []


class Iterator:
    """Gives a dataset's elements, and can be saved and restored between any two of them.

    An element's exception is raised by the `next()` that reaches it, and the call after that goes
    on. Threads may share an iterator. It closes when it is dropped, or at the end of a `with`.

    >>> numbers = hr.Dataset.range(5)
    >>> with iter(numbers) as first:
    ...     _ = next(first), next(first)
    ...     state = first.state_dict()
    >>> second = iter(numbers)
    >>> second.load_state_dict(state)
    >>> [int(number) for number in second]
    [2, 3, 4]
    >>> second.close()
    """

    _stage: Stage | None = None
    _pass: Pass | None = None

    def __init__(self, plan: Node, epoch: int | None) -> None:
        self._plan = plan
        self._lock = threading.RLock()
        self._busy = False
        self._why_closed = "it was closed"
        self._file_digests: bytes | None = None
        self._distributed = bool(dealers(plan))
        if self._distributed:
            refuse_unequal_run(plan)
        in_step = self._distributed and epoch is None
        if in_step and is_in_doubt(plan):
            self._adopt(Stage(UnknownEpoch(), Scope.start(plan, 0)))
        else:
            self._adopt(stage := open_rewritten(plan, Scope.start(plan, epoch)))
            self._pass = Pass(stage, restored=False) if in_step else None
        _open_iterators.add(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        # This is `_exclusive`, written out because it runs for every element.
        with self._lock:
            stage = self._stage
            if stage is None or self._busy:
                self._refuse()
            try:
                self._busy = True
                element = stage.next()
            except BaseException as error:
                self._abort(error)
            finally:
                self._busy = False
        if not isinstance(element, Marker):
            return element
        if not isinstance(element, Failure):
            self._watch.stop()
            if self._pass:
                self._pass.ended = True
            raise StopIteration
        try:
            raise element.error
        finally:
            del element  # The traceback holds this frame, so it must not hold the error in turn.

    def state_dict(self, *, allow_pickle: bool = False) -> dict[str, Any]:
        """The state as of the last element delivered, as a dict of strings, numbers and bytes.

        Without `allow_pickle`, a buffered object that only pickle could save is an error.
        """
        with self._exclusive() as stage:
            if self._file_digests is None:
                self._file_digests = checkpoint.file_digests(self._plan)
            return checkpoint.capture(self._plan, stage, self._file_digests, allow_pickle)

    def load_state_dict(self, state: Mapping[str, Any], *, allow_pickle: bool = False) -> None:
        """Goes on from a saved state. If that is refused, the iterator is left as it was."""
        with self._exclusive() as stage:
            self._adopt(reopened := checkpoint.reopen(self._plan, state, allow_pickle))
            self._pass = Pass(reopened, restored=True) if self._distributed else None
            self._file_digests = None
            stage.close()

    def save(self, path: str | os.PathLike[str], *, allow_pickle: bool = False) -> None:
        """Writes the state to a local file, atomically.

        >>> numbers = hr.Dataset.range(5)
        >>> first, second = iter(numbers), iter(numbers)
        >>> _ = next(first)
        >>> first.save(tmp_path / "input.checkpoint")
        >>> second.restore(tmp_path / "input.checkpoint")
        >>> next(second)
        np.int64(1)
        """
        checkpoint.write(self.state_dict(allow_pickle=allow_pickle), path)

    def restore(self, path: str | os.PathLike[str], *, allow_pickle: bool = False) -> None:
        """Goes on from a file that `save` wrote."""
        state = checkpoint.read(path)
        try:
            self.load_state_dict(state, allow_pickle=allow_pickle)
        except Error as error:
            error.add_note(f"While restoring {os.fspath(path)}.")
            raise

    def profile(self) -> Profile:
        """What each stage has done so far, and why the loop waits. Any thread may call it.

        >>> numbers = iter(hr.Dataset.range(100).batch(10))
        >>> _ = list(numbers)
        >>> [(stage.name, stage.elements) for stage in numbers.profile().stages]
        [('batch', 10), ('range', 100)]
        """
        return self._watch.profile()

    def close(self) -> None:
        """Stops all background work, and releases files and buffers. Any thread may call it."""
        self._close(monotonic() + GRACE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "An iterator cannot be copied or pickled. Give its `state_dict()` to the "
            "`load_state_dict` of a new one."
        )

    def __del__(self) -> None:
        if self._pass:
            self._pass.settle()
        if self._stage is not None and on_worker_thread():
            # The collector may have interrupted the very work that closing would wait for.
            spawn(self._stage.close)
        elif self._stage is not None:
            self._stage.close()

    def _adopt(self, stage: Stage) -> None:
        self._stage, self._watch = stage, Watch(self._plan, stage)

    def _close(self, deadline: float) -> None:
        stage, self._stage = self._stage, None
        if stage is None:
            return
        self._watch.stop()
        if self._pass:
            self._pass.settle()
        stage.cancel()
        # Another thread may be inside `next`. Cancelling has made it leave, unless it is stuck.
        if self._lock.acquire(timeout=max(deadline - monotonic(), 0)):
            self._lock.release()
        stage.close(deadline)

    @contextmanager
    def _exclusive(self) -> PythonIterator[Stage]:
        with self._lock:
            if self._stage is None or self._busy:
                self._refuse()
            try:
                self._busy = True
                yield self._stage
            except Cancelled:
                self._refuse()
            finally:
                self._busy = False

    def _leave_to_parent(self) -> None:
        """In a forked child, the run's threads are gone, perhaps with its locks, and its files and
        workers are still the parent's. So it is neither used nor closed.
        """
        self._lock = threading.RLock()
        if self._stage is not None:
            _inherited.append(self._stage)
            self._stage = self._pass = None
            self._why_closed = "it was started before the process forked"

    def _abort(self, error: BaseException) -> NoReturn:
        """Elements were in the hands of the calls that `error` unwound, so the run cannot go on."""
        if isinstance(error, Cancelled):
            self._refuse()
        self._why_closed = f"{type(error).__name__} interrupted it between two elements"
        self.close()
        raise error

    def _refuse(self) -> NoReturn:
        if self._stage is None:
            problem = f"{self._why_closed}. Start a new one, and restore a checkpoint to go on"
        else:
            problem = (
                "this thread is already inside it. A signal handler should set a flag, "
                "for the loop to act on between elements"
            )
        raise FailedPreconditionError(f"The iterator cannot be used: {problem}.") from None


@atexit.register
def _close_open_iterators() -> None:
    deadline = monotonic() + GRACE_SECONDS
    for iterator in list(_open_iterators):
        iterator._close(deadline)


def _leave_open_iterators_to_parent() -> None:
    for iterator in list(_open_iterators):
        iterator._leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_open_iterators_to_parent)
