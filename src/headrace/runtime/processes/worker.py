"""One worker process, as its parent sees it."""

import os
import signal
import struct
import sys
from contextlib import suppress
from time import monotonic

from headrace.core.stage import GRACE_SECONDS
from headrace.runtime.processes.channel import Channel, shared_memory
from headrace.runtime.processes.protocol import Load, Reply, Run, WorkerDied

NUMBER = struct.Struct("Q")

_THREAD_LIMITS = (
    "BLIS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

# A new interpreter: it inherits no locks, and never runs the parent's main module.
_BOOTSTRAP = """\
import sys
sys.path[:] = {path!a}
from headrace.runtime.processes.child import main
main(*{descriptors})
"""


def environment() -> dict[str, str]:
    """The parent's, except that numerical libraries keep to one thread."""
    return {**os.environ, **dict.fromkeys(_THREAD_LIMITS, "1")}


def module_path() -> list[str]:
    return [str(entry) for entry in sys.path if isinstance(entry, str)]


class Worker:
    """One thread at a time may `ask`, and meanwhile any other may `forget` or `kill`."""

    ready = True
    """Whether it may be asked. A process is sure to start, so a request can wait in its pipe."""

    def __init__(self) -> None:
        import subprocess

        self._descriptors: list[int] = []
        theirs: list[int] = []
        try:
            self._control, _, self._requests = (self._pipe(theirs) for _ in range(3))
            replies = self._pipe(theirs, outward=False)
            memory = [descriptor for descriptor in [shared_memory()] if descriptor is not None]
            self._descriptors += memory
            code = _BOOTSTRAP.format(path=module_path(), descriptors=theirs + memory)
            self._process = subprocess.Popen(
                [sys.executable, *["-O"] * sys.flags.optimize, "-c", code],
                stdin=subprocess.DEVNULL,
                env=environment(),
                pass_fds=theirs + memory,
                start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
            )
            _kill_when_closed(theirs[1], self._process.pid)
        except BaseException:
            self.close()
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self._channel = Channel(replies, self._requests, *memory)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Load | Run) -> Reply:
        try:
            self._channel.send(request)
            reply: Reply = self._channel.receive()
        except (EOFError, BrokenPipeError):
            raise WorkerDied(_describe(self.kill(monotonic() + GRACE_SECONDS))) from None
        return reply

    def forget(self, program: int) -> None:
        """Stops a program after its current element, and frees it. Does not wait."""
        with suppress(BrokenPipeError):
            os.write(self._control, NUMBER.pack(program))

    def release_memory(self) -> None:
        self._channel.release_memory()

    def dismiss(self) -> None:
        """Lets an idle process exit in the ordinary way."""
        self._descriptors.remove(self._requests)
        os.close(self._requests)

    def kill(self, deadline: float = 0) -> int:
        """Gives the process until the deadline to end by itself, and returns its status."""
        import subprocess

        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(max(deadline - monotonic(), 0))
        self._process.kill()
        return self._process.wait()

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def disown(self) -> None:
        """In a fork of the parent, which must neither use the process nor keep it alive."""
        self.close()
        self._process.returncode = 0

    def _pipe(self, theirs: list[int], outward: bool = True) -> int:
        """Returns the parent's end of a new pipe, and adds the other to `theirs`."""
        other, own = os.pipe() if outward else reversed(os.pipe())
        theirs.append(other)
        self._descriptors.append(own)
        return own


def _kill_when_closed(lifeline: int, group: int) -> None:
    """Has Linux kill a process group once the pipe's other end closes, even if its GIL is held."""
    import fcntl

    if hasattr(fcntl, "F_SETSIG"):
        with suppress(OSError):  # The worker's own thread watches for the parent as well.
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _describe(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
