"""How much of the machine this process may use."""

import math
import os
from pathlib import Path

# How launchers say that several ranks share the machine: torchrun, Slurm, Open MPI and MPICH.
_LOCAL_RANKS = (
    "LOCAL_WORLD_SIZE",
    "SLURM_NTASKS_PER_NODE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
)


class Machine:
    """Reads the limits that Linux publishes under `root`. Elsewhere there are none."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root

    def cores(self) -> int:
        """This rank's share of the cores, within CPU affinity and any cgroup quota."""
        everything = os.cpu_count() or 1
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else everything
        shared = float(everything)
        for folder in self._cgroups("cpu"):
            quota = _numbers(folder / "cpu.max")
            quota += _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
            if len(quota) == 2:
                shared = min(shared, quota[0] / quota[1])
        # Affinity is not divided, since a launcher that pins ranks has divided the cores already.
        return max(1, min(allowed, math.ceil(shared / local_ranks())))

    def free_memory(self) -> int:
        """This rank's share of the bytes that can still be allocated."""
        free = _entry(self._root / "proc/meminfo", "MemAvailable:") * 1024 or 4 * 2**30
        for folder in self._cgroups("memory"):
            limit = _numbers(folder / "memory.max") or _numbers(folder / "memory.limit_in_bytes")
            if limit:
                # Cached files count toward a cgroup's usage, but give way, so they are left out.
                stat = folder / "memory.stat"
                free = min(free, limit[0] - (_entry(stat, "anon") or _entry(stat, "total_rss")))
        return max(free, 0) // local_ranks()

    def _cgroups(self, controller: str) -> list[Path]:
        """The folders of this process's cgroup and of those above it, in either version."""
        folders = []
        for line in _lines(self._root / "proc/self/cgroup"):
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                mount = self._root / "sys/fs/cgroup" / controllers
                folders += [mount / level for level in (own, *own.parents)]
        return folders


def local_ranks() -> int:
    values = (os.environ.get(name, "") for name in _LOCAL_RANKS)
    return next((max(int(value), 1) for value in values if value.isdecimal()), 1)


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text().splitlines()
    except OSError:
        return []


def _numbers(path: Path) -> list[int]:
    """The words of a file that are counts, so neither "max" nor -1."""
    return [int(word) for line in _lines(path) for word in line.split() if word.isdecimal()]


def _entry(path: Path, key: str) -> int:
    rows = map(str.split, _lines(path))
    return next((int(row[1]) for row in rows if row[:1] == [key]), 0)
