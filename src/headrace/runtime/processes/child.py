"""The main function of a worker process."""

import gc
import os
import select
import signal
import sys
import threading
from contextlib import closing, suppress

from headrace.runtime.allocator import keep_freed_blocks
from headrace.runtime.processes.channel import WorkerEnd
from headrace.runtime.processes.host import Host
from headrace.runtime.processes.worker import NUMBER, RELEASE_MEMORY

_COLLECT_AFTER_MILLISECONDS = 1000
"""A dropped dataset may be held by a cycle. Collecting at once would delay the next one's start."""


def main(control: int, lifeline: int, connection: int) -> None:
    # Ctrl-C is the parent's to act on. `SIG_IGN` would be inherited by the function's subprocesses.
    signal.signal(signal.SIGINT, lambda *_: None)
    _keep_private([control, lifeline, connection])
    keep_freed_blocks()
    host, channel = Host(), WorkerEnd(connection)
    threading.Thread(target=_obey, args=(control, host, channel), daemon=True).start()
    with suppress(EOFError, ConnectionError), closing(channel):
        while True:
            reply = host.answer(*channel.receive())
            for stream in sys.stdout, sys.stderr:
                with suppress(AttributeError, OSError, ValueError):
                    stream.flush()
            channel.send(reply)
            del reply


def _keep_private(descriptors: list[int]) -> None:
    """The parent learns of a death when the pipes close, so no other process may hold them."""

    def close() -> None:
        while descriptors:
            os.close(descriptors.pop())

    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=close)


def _obey(control: int, host: Host, channel: WorkerEnd) -> None:
    """Forgets each program that the parent names, and ends the process if the parent is gone."""
    poll, garbage = select.poll(), False
    poll.register(control, select.POLLIN)
    while True:
        if garbage and not poll.poll(_COLLECT_AFTER_MILLISECONDS):
            garbage = False
            gc.collect()
        if not (packed := os.read(control, NUMBER.size)):
            os._exit(1)
        (number,) = NUMBER.unpack(packed)
        if number == RELEASE_MEMORY:
            channel.release_memory()
        else:
            garbage |= host.forget(number)
