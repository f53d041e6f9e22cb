"""A real Ray cluster of several nodes, all on loopback."""

import os
import secrets
import tempfile
from contextlib import contextmanager, suppress

import psutil

from headrace.runtime.cluster.session import NO_ACCELERATORS, on_loopback
from headrace.runtime.cluster.stage import ClusterStage

SECONDS = 100
"""A deadline against a hang. An actor can be slow to start on a busy machine."""


@contextmanager
def ray_cluster(head_cpus, worker_cpus):
    """This process joins the cluster, and so does any that it starts."""
    import ray
    from ray.cluster_utils import Cluster

    # Not `tmp_path`, which is too long for the name of a socket.
    with tempfile.TemporaryDirectory() as folder, on_loopback():
        os.environ.update(
            RAY_TMPDIR=folder,
            RAY_LOGGER_LEVEL="error",
            RAY_AUTH_TOKEN=secrets.token_hex(),
            RAY_worker_niceness="0",  # Or other tests would starve the actors.
            RAY_memory_monitor_refresh_ms="0",  # Or their use of memory would get actors killed.
        )
        quick_to_notice = {"health_check_period_ms": 200, "health_check_initial_delay_ms": 0}
        nodes = Cluster()
        try:
            add_node(nodes, head_cpus, _system_config=quick_to_notice)
            add_node(nodes, worker_cpus)
            os.environ["RAY_ADDRESS"] = nodes.address
            ray.init(log_to_driver=False)
            yield nodes
        finally:
            free_the_cpus()
            ray.shutdown()
            nodes.shutdown()


def add_node(nodes, cpus, **options):
    return nodes.add_node(num_cpus=cpus, **NO_ACCELERATORS, **options)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    return True


def free_the_cpus():
    """Ends the idle actors of this process."""
    ClusterStage._pool.end_idle()
