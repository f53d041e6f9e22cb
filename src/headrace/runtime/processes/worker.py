"""One worker process, as its parent sees it."""

import os
import signal
import struct
import sys
from contextlib import suppress
from time import monotonic

from headrace.core.stage import GRACE_SECONDS
from headrace.runtime.processes import blocks  # noqa: F401  Its fork hook must follow the pool's.
from headrace.runtime.processes.protocol import Load, Reply, Run, WorkerDied

NUMBER = struct.Struct("q")
RELEASE_MEMORY = -1
"""What the control pipe carries is this, or the number of a program to forget."""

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
        import socket
        import subprocess

        from headrace.runtime.processes.channel import ParentEnd

        self._descriptors: list[int] = []
        theirs: list[int] = []
        try:
            for connect in os.pipe, os.pipe, lambda: [end.detach() for end in socket.socketpair()]:
                other, own = connect()
                theirs.append(other)
                self._descriptors.append(own)
            code = _BOOTSTRAP.format(path=module_path(), descriptors=theirs)
            self._process = subprocess.Popen(
                [sys.executable, *["-O"] * sys.flags.optimize, "-c", code],
                stdin=subprocess.DEVNULL,
                env=environment(),
                pass_fds=theirs,
                start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
            )
            _kill_when_closed(theirs[1], self._process.pid)
        except BaseException:
            self._close_pipes()
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self._control = self._descriptors[0]
        self._channel = ParentEnd(self._descriptors.pop())

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Load | Run) -> Reply:
        try:
            return self._channel.ask(request)
        except (EOFError, ConnectionError):
            raise WorkerDied(_describe(self.kill(monotonic() + GRACE_SECONDS))) from None

    def forget(self, program: int) -> None:
        """Stops a program after its current element, and frees it. Does not wait."""
        with suppress(BrokenPipeError):
            os.write(self._control, NUMBER.pack(program))

    def release_memory(self) -> None:
        if self._channel.release_memory():
            self.forget(RELEASE_MEMORY)

    def dismiss(self) -> None:
        """Lets an idle process exit in the ordinary way."""
        with suppress(OSError):
            self._channel.hang_up()

    def kill(self, deadline: float = 0) -> int:
        """Gives the process until the deadline to end by itself, and returns its status."""
        import subprocess

        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(max(deadline - monotonic(), 0))
        self._process.kill()
        return self._process.wait()

    def close(self) -> None:
        self._channel.close()
        self._close_pipes()

    def disown(self) -> None:
        """In a fork of the parent, which must neither use the process nor keep it alive."""
        self.close()
        self._process.returncode = 0

    def _close_pipes(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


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
