import os

import pytest

from headrace.runtime.machine import Machine

GIB = 2**30
VERSION_2 = {
    "proc/self/cgroup": "0::/pod/task",
    "sys/fs/cgroup/pod/cpu.max": "750000 100000",
    "sys/fs/cgroup/pod/task/cpu.max": "max 100000",
    "sys/fs/cgroup/pod/task/memory.max": f"{9 * GIB}",
    "sys/fs/cgroup/pod/task/memory.stat": f"anon {GIB}\nfile {7 * GIB}",
}
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "800000",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{9 * GIB}",
    "sys/fs/cgroup/memory/memory.stat": f"total_rss {GIB}",
}


@pytest.mark.parametrize(
    ("files", "affinity", "ranks", "cores", "gibibytes"),
    [
        ({}, 64, 1, 64, 100),
        ({}, 5, 1, 5, 100),
        ({}, 64, 4, 16, 25),
        ({}, 16, 4, 16, 25),
        (VERSION_2, 64, 1, 8, 8),
        (VERSION_2, 64, 4, 2, 2),
        (VERSION_1, 64, 1, 8, 8),
    ],
)
def test_its_share(tmp_path, monkeypatch, files, affinity, ranks, cores, gibibytes):
    for name, text in (files | {"proc/meminfo": f"MemAvailable: {100 * 2**20} kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    machine = Machine(tmp_path)
    assert (machine.cores(), machine.free_memory()) == (cores, gibibytes * GIB)
