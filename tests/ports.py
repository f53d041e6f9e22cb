"""Gives a port to a server that another process will start."""

import socket
from contextlib import contextmanager


@contextmanager
def reserved_port():
    """Nothing else is given the port meanwhile. A server that sets `SO_REUSEADDR` can bind it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
