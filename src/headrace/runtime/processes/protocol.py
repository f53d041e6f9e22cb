"""What a stage and a worker say to each other. Each request gets one reply."""

import threading
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, TypeVar

from headrace.core.chunks import Chunk
from headrace.core.stage import Positions

Parcel = Sequence[Any]
"""A pickle, and then the large buffers that it refers to."""

_T = TypeVar("_T")


class Snapshot(list[Any]):
    """A parcel for many workers. Those on this machine all map one copy of it."""

    def __init__(self, parcel: Parcel) -> None:
        super().__init__(parcel)
        self._sharing = threading.Lock()
        self._shared: Any = None

    def shared(self, share: Callable[[], _T]) -> _T:
        """Calls `share` only the first time."""
        with self._sharing:
            self._shared = self._shared or share()
            return self._shared  # type: ignore[no-any-return]


class Program(Protocol):
    """The work of one stage, as a worker runs it."""

    def run(self, chunk: Chunk, positions: Positions) -> Chunk:
        """Gives a result or a failure for each good element."""

    def cancel(self) -> None:
        """Makes `run` raise `Cancelled` soon. Another thread calls it."""


class ProgramMaker(Protocol):
    """What is pickled for a worker, which calls it for each run."""

    @property
    def node(self) -> object:
        """Holds all that came from the user, so an error can say what pickle refused."""

    @property
    def __call__(self) -> Callable[..., Program]: ...


class Load(NamedTuple):
    """Asks a worker to keep the `ProgramMaker` in the parcel under a number."""

    maker: int
    module_path: list[str]
    folder: str | None
    environment: dict[str, str]
    parcel: Parcel


class Call(NamedTuple):
    """Names a program. A worker makes it at first sight, and keeps it until told to forget it."""

    program: int
    maker: int
    arguments: tuple[Any, ...]


class Run(NamedTuple):
    """Asks for a chunk to be put through programs in turn. The parcel holds it with positions."""

    calls: Sequence[Call]
    parcel: Parcel
    stacking_step: int = 0
    """If the results will make one batch, how many to compute before copying them into it."""


class Outcome(Enum):
    DONE = auto()
    RAISED = auto()
    """A program as a whole failed, rather than one of its elements."""

    UNSENDABLE = auto()
    """The request could not be unpickled, or the results could not be pickled."""


class Reply(NamedTuple):
    """The parcel holds the results, or else a `Failure`."""

    outcome: Outcome
    cpu_seconds: Sequence[float]
    """For each program that ran."""

    parcel: Parcel


class Handle(Protocol):
    """What a pool needs of a worker, wherever that runs. `worker.Worker` explains each method."""

    @property
    def alive(self) -> bool: ...
    @property
    def ready(self) -> bool: ...
    def ask(self, request: Load | Run) -> Reply: ...
    def forget(self, program: int) -> None: ...
    def release_memory(self) -> None: ...
    def dismiss(self) -> None: ...
    def kill(self, deadline: float = 0) -> object: ...
    def close(self) -> None: ...
    def disown(self) -> None: ...


class WorkerDied(Exception):
    """Its text says how, such as "was killed by SIGSEGV"."""
