"""Joins a Ray cluster, or starts one that keeps to this machine."""

import atexit
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headrace.core import arguments
from headrace.core.errors import FailedPreconditionError
from headrace.core.extras import require

NO_ACCELERATORS = {"num_gpus": 0, "resources": {"TPU": 0}}
"""For a local node. One that finds a TPU asks the cloud's metadata service about it."""

_joining = threading.RLock()
_in_fork = False


def _after_fork() -> None:
    """A fork shares the parent's connections to Ray, and a word on them would break them."""
    global _in_fork, _joining
    _joining = threading.RLock()
    if getattr(sys.modules.get("ray"), "is_initialized", bool)():
        _in_fork = True
        gc.freeze()  # Collecting one of Ray's references would be such a word.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def import_ray() -> Any:
    return require("ray", "ray", '`executor="ray"`')


@contextmanager
def on_loopback() -> Iterator[None]:
    """Nodes that start or are joined in this block listen on loopback, and call no other host."""
    from unittest.mock import patch

    import_ray()
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        patch.dict(os.environ, settings),
        # Ray reads the second variable as it is imported, and otherwise swaps loopback for the
        # machine's outward address.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reports off, this server asks three clouds' metadata
        # services where it runs. No setting stops it, and actors do not need it.
        patch("ray._private.node.Node.start_api_server"),
        # The autoscaler has nothing to do on one machine, and takes a second to end.
        patch("ray._private.node.Node.start_monitor"),
    ):
        yield


def start_local_ray(num_cpus: int | None = None) -> None:
    """Starts Ray on this machine for `executor="ray"`, until `ray.shutdown()` or exit.

    It listens only on loopback, has no dashboard, reports no usage and claims no accelerator.

    >>> import ray
    >>> hr.start_local_ray(num_cpus=1)
    >>> list(hr.Dataset.from_list([-1, -2]).map(abs, executor="ray"))
    [1, 2]
    >>> ray.shutdown()
    """
    cpus = None if num_cpus is None else arguments.integer("num_cpus", num_cpus, 1)
    ray = import_ray()
    with _joining:
        if ray.is_initialized():
            raise FailedPreconditionError(
                "This process has joined a Ray cluster already. Call `ray.shutdown()` first."
            )
        with on_loopback():
            _init(ray, "local", num_cpus=cpus, include_dashboard=False, **NO_ACCELERATORS)


def _init(ray: Any, address: str, **options: Any) -> None:
    def leave_if_interrupted() -> None:
        """Ray's own exit would first wait half a second for the workers' last output."""
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not _in_fork:
            ray.shutdown()

    ray.init(address, **options)
    atexit.register(leave_if_interrupted)


def join() -> Any:
    """Returns Ray, connected. Left alone, it would start a cluster that nobody asked for."""
    ray = import_ray()
    if _in_fork:
        raise FailedPreconditionError(
            '`executor="ray"` cannot run in a fork of a process that has joined Ray. Iterate in '
            'the parent, or start this process with the "spawn" method.'
        )
    with _joining:
        if ray.is_initialized():
            return ray
        if os.environ.get("RAY_ADDRESS") == "local":
            start_local_ray()
            return ray
        try:
            _init(ray, "auto")
        except ConnectionError as error:
            raise FailedPreconditionError(
                '`executor="ray"` found no cluster. Set RAY_ADDRESS or call `ray.init` to join '
                "one, or call `hr.start_local_ray()` to start one on this machine."
            ) from error
    return ray


def current_session() -> tuple[str, str] | None:
    """Tells one `ray.init` from the next, which the actors of the first do not outlast."""
    ray = import_ray()
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()
