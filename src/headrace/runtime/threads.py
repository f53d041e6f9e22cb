"""The process's worker threads. No other module starts one.

A thread belongs to no iterator. It runs jobs that never wait for room in a buffer, so an idle
pipeline holds no thread but that of a `Seat`, and it ends by itself after a spell without work.
"""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Generic, TypeVar

from headrace.core.errors import Cancelled, FailedPreconditionError

IDLE_SECONDS = 1.0

_Job = Callable[[], None]
_T = TypeVar("_T")

# The inboxes of idle threads. Single deque operations need no lock, which matters because the
# garbage collector may close an iterator, and so spawn a job, between any two lines here.
_idle: deque[SimpleQueue[_Job]] = deque()
_local = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def on_worker_thread() -> bool:
    return hasattr(_local, "inbox")


def spawn(job: _Job) -> None:
    """Runs a job, which must not raise, on the most recently idle thread or on a new one.

    It sees the caller's context variables, so that `np.errstate` holds on whichever thread.
    """
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        # A daemon, so that a thread stuck in user code cannot hold up the program's exit.
        threading.Thread(target=_serve, args=(inbox,), name="headrace", daemon=True).start()
    inbox.put(partial(copy_context().run, job))


def _serve(inbox: SimpleQueue[_Job]) -> None:
    _local.inbox = inbox
    inbox.get()()
    while True:
        _idle.append(inbox)
        try:
            job = inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            try:
                _idle.remove(inbox)
                return
            except ValueError:  # `spawn` has just chosen this thread.
                job = inbox.get()
        job()
        del job


def interrupt(thread: int) -> None:
    """Raises `Cancelled` in a thread, as soon as it runs Python code."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Cancelled))


def _refuse_if_forked(owner: int) -> None:
    if os.getpid() != owner:
        raise FailedPreconditionError(
            "This iterator was started before the process forked, and its threads stayed in the "
            "parent. Start a new iterator in the child."
        )


class Crew:
    """Runs jobs in the order given, at most `size` at a time.

    Each parallel stage has a crew of its own, so a job that waits for a stage upstream never
    keeps that stage from a thread.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        self._jobs: deque[_Job] = deque()
        self._running = 0
        self._waiting = 0
        self._process = os.getpid()

    def submit(self, job: _Job) -> None:
        """Call this, `wait` and `notify` with `lock` held."""
        self._jobs.append(job)
        self._hire()

    def wait(self, done: Callable[[], object], deadline: float | None = None) -> None:
        """Waits until `done()`, which is checked after each `notify`, or until the deadline."""
        if done() or (deadline is not None and os.getpid() != self._process):
            return
        _refuse_if_forked(self._process)
        self._waiting += 1
        try:
            self._changed.wait_for(done, None if deadline is None else deadline - monotonic())
        finally:
            self._waiting -= 1

    def notify(self) -> None:
        if self._waiting:
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self.lock:
                if (job := self._next_job()) is None:
                    return
            with suppress(Cancelled):  # From `interrupt`, if the job was just ending.
                job()

    def _next_job(self) -> _Job | None:
        """None lets the thread go."""
        if not self._jobs or self._running > self.size:
            self._running -= 1
            return None
        job = self._jobs.popleft()
        self._hire()  # The crew may have grown.
        return job

    def _hire(self) -> None:
        if not self._jobs or self._running >= self.size:
            return
        try:
            spawn(self._work)
            self._running += 1
        except RuntimeError:  # The system allows no more threads. Those at work will get to it.
            if not self._running:
                raise


class Seat(Crew):
    """A crew of one thread, which stays the same thread for as long as anyone keeps the seat."""

    def __init__(self) -> None:
        super().__init__(size=1)
        self._keepers: set[int] = set()
        self._thread: int | None = None

    def keep(self, keeper: object) -> None:
        with self.lock:
            self._keepers.add(id(keeper))

    def release(self, keeper: object) -> None:
        with self.lock:
            self._keepers.discard(id(keeper))
            self.notify()

    def is_taken(self) -> bool:
        return bool(self._running)

    def is_current(self) -> bool:
        return self._thread == threading.get_ident()

    def start(self, function: Callable[[], _T]) -> "Task[_T]":
        with self.lock:
            return Task(function, self.submit)

    def submit(self, job: _Job) -> None:
        super().submit(job)
        if self._keepers and not self.is_current():
            self.notify()

    def _next_job(self) -> _Job | None:
        if self._keepers:
            self.wait(lambda: self._jobs or not self._keepers)
        job = super()._next_job()
        self._thread = None if job is None else threading.get_ident()
        return job


class Task(Generic[_T]):
    """One call that runs in the background."""

    _value: _T

    def __init__(self, function: Callable[[], _T], start: Callable[[_Job], None] = spawn) -> None:
        self._error: BaseException | None = None
        self._done = threading.Event()
        self._process = os.getpid()
        start(lambda: self._run(function))

    def _run(self, function: Callable[[], _T]) -> None:
        try:
            self._value = function()
        except BaseException as error:
            self._error = error
        self._done.set()

    def wait(self, deadline: float) -> bool:
        """Whether the call ended before the deadline."""
        mine = os.getpid() == self._process
        return self._done.wait(deadline - monotonic() if mine else 0)

    def result(self) -> _T:
        if not self._done.is_set():
            _refuse_if_forked(self._process)
            self._done.wait()
        if self._error is not None:
            raise self._error
        return self._value
