"""`executor="ray"`, on a real cluster of two nodes with one CPU each."""

import ipaddress
import os
import random
import re
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import headrace as hr
from headrace.core.extras import MissingExtraError
from headrace.runtime.cluster.session import start_local_ray

from conformance import operator
from ray_cluster import SECONDS, add_node, free_the_cpus, has_ended, ray_cluster
from support import (
    eventually,
    fail_at,
    ints,
    outcomes,
    python_command,
    results,
    run_python,
    write_records,
)

ray = pytest.importorskip("ray")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with ray_cluster(1, 1) as nodes:
        yield nodes


def on_ray(dataset, function, *args, **options):
    return dataset.map(function, *args, executor="ray", **options)


def node_id():
    return ray.get_runtime_context().get_node_id()


class TestConformance(operator(lambda ds: on_ray(ds, lambda element: element))):
    module = __file__

    @pytest.fixture(autouse=True)
    def _free_the_cpus(self, monkeypatch):
        """For the process that the kit starts, which joins the same cluster."""
        monkeypatch.setattr("conformance.run_python", lambda *a: free_the_cpus() or run_python(*a))


def test_seeds_errors_and_checkpoints_are_those_of_one_machine(capsys):
    def build(executor):
        numbers = hr.Dataset.from_indexable(range(60), executor=executor).global_shuffle(seed=1)
        checked = numbers.map(fail_at(7, 30), executor=executor)
        noisy = checked.random_map(lambda x, rng: x + rng.random(), 2, executor=executor)
        return noisy.map(
            lambda x: x + random.random(), executor=executor, seed_globals=True, seed=3
        )

    expected = outcomes(build("process").iterator(epoch=4))
    assert outcomes(build("ray").iterator(epoch=4)) == expected
    with build("ray").iterator(epoch=4) as first, iter(build("process")) as second:
        results(first, 25)
        second.load_state_dict(first.state_dict())
        assert outcomes(second) == expected[25:]
    build("ray").explain()
    assert capsys.readouterr().out.count("runs in the same Ray actors") == 3


def test_large_results_are_the_consumers_own():
    arrays = list(on_ray(hr.Dataset.range(20), lambda x: np.full(100_000, x)))
    for number, array in enumerate(arrays):
        array += 1
        assert (array == number + 1).all()


def test_workers_wait_for_a_slow_consumer(tmp_path):
    with iter(on_ray(hr.Dataset.range(10**6), lambda x: (tmp_path / str(x)).touch())) as iterator:
        results(iterator, 3)
        time.sleep(0.3)
        assert 3 <= len(os.listdir(tmp_path)) < 20


def test_more_workers_than_cpus_share_what_there_is():
    first = on_ray(hr.Dataset.range(200), lambda x: x + 1, 5)
    assert ints(on_ray(first.prefetch(4), lambda x: -x, 3)) == list(range(-1, -201, -1))


def test_the_trainers_environment_stays_with_it(monkeypatch):
    monkeypatch.setenv("TRAINER_ONLY", "1")
    assert list(on_ray(hr.Dataset.range(1), lambda _: os.getenv("TRAINER_ONLY"))) == [None]


def test_what_cannot_be_pickled_is_named():
    lock = threading.Lock()
    with pytest.raises(hr.InvalidArgumentError, match="lock"):
        list(on_ray(hr.Dataset.range(3), lambda x: lock.locked()))


class TestReadingInWorkers:
    @pytest.fixture
    def records(self, tmp_path):
        contents = [[b"%d:%d" % (file, n) * 500 for n in range(40)] for file in range(3)]
        names = [write_records(tmp_path / f"{n}.tfrecord", c) for n, c in enumerate(contents)]
        return hr.TFRecordDataset(names).global_shuffle(seed=0).shard(2, 1).repeat(2).skip(3)

    @pytest.fixture
    def trainer_reads(self, monkeypatch):
        from headrace.ops.indexed import _IndexedCursor

        calls, gather = [], _IndexedCursor.gather
        monkeypatch.setattr(_IndexedCursor, "gather", lambda *a: calls.append(1) or gather(*a))
        return calls

    @pytest.mark.parametrize("deterministic", [True, False])
    def test_the_trainer_reads_nothing(self, records, trainer_reads, deterministic, capsys):
        def build(source, executor):
            heads = source.map(lambda r: r[:9], 2, deterministic, executor=executor)
            return heads.map(bytes.hex, 2, deterministic, executor=executor)

        dataset = build(records, "ray")
        with dataset.iterator(epoch=1) as iterator:
            found = results(iterator, 70)
            state = iterator.state_dict()
        assert not trainer_reads
        dataset.explain()
        assert "which read the files" in capsys.readouterr().out
        with iter(build(records, "thread")) as iterator:
            iterator.load_state_dict(state)
            found += iterator
        arrange = list if deterministic else sorted
        assert arrange(found) == arrange(r[:9].hex() for r in records.iterator(epoch=1))

    def test_parsing_moves_with_the_reading(self, tmp_path, trainer_reads):
        examples = [hr.io.encode_example({"n": n, "padding": b"x" * 999}) for n in range(30)]
        path = write_records(tmp_path / "examples", examples)
        features = {"n": hr.io.FixedLenFeature([], np.int64)}

        def build(executor):
            parsed = hr.TFRecordDataset(path).global_shuffle(seed=0).parse_example(features)
            own = parsed.repeat(2).distribute(2, 1)
            return own.random_map(lambda e, rng: e["n"] + rng.random(), 0, executor=executor)

        with build("ray").repeat(2).iterator(epoch=3) as iterator:
            found = list(iterator)
            counts = {stage.name: stage.elements for stage in iterator.profile().stages}
        assert not trainer_reads
        assert found == list(build("thread").repeat(2).iterator(epoch=3))
        assert counts["parse_example"] == counts["global_shuffle"] == 60

    def test_the_workers_read_a_folder_of_images(self, tmp_path, monkeypatch):
        for number in range(6):
            (folder := tmp_path / str(number % 2)).mkdir(exist_ok=True)
            (folder / f"{number}.jpg").write_bytes(b"x" * number)
        images = hr.ImageFolderDataset(tmp_path).global_shuffle(seed=0).repeat(2)
        expected = ints(images.map(lambda data, label: (len(data), label)).iterator(epoch=0))
        monkeypatch.delattr("headrace.formats.images.folder.Folder.__getitem__")
        found = on_ray(images, lambda data, label: (len(data), label)).iterator(epoch=0)
        assert ints(found) == expected

    def test_the_trainer_reads_what_workers_cannot(self, records, tmp_path, monkeypatch):
        expected = list(records.iterator(epoch=0))
        # The files are gone for the workers, as on a node that does not mount them.
        descriptor = os.open(tmp_path, os.O_RDONLY)
        names = [f"/dev/fd/{descriptor}/{n}.tfrecord" for n in range(3)]
        private = hr.TFRecordDataset(names).global_shuffle(seed=0).shard(2, 1).repeat(2).skip(3)
        assert list(on_ray(on_ray(private, bytes), bytes).iterator(epoch=0)) == expected
        os.close(descriptor)

    def test_damage_is_reported_as_on_one_machine(self, tmp_path):
        path = tmp_path / "damaged.tfrecord"
        write_records(path, [b"record %02d" % n for n in range(30)])
        path.write_bytes(path.read_bytes().replace(b"record 11", b"recorD 11"))
        records = hr.TFRecordDataset(str(path)).global_shuffle(seed=0)
        expected = outcomes(records.map(len).iterator(epoch=0))
        assert [kind for kind, _ in expected].count("error") == 1
        assert outcomes(on_ray(records, len).iterator(epoch=0)) == expected


def test_a_killed_actor_costs_no_data(tmp_path):
    def die_once(x):
        if x == 50 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return x

    assert ints(on_ray(hr.Dataset.range(100), die_once)) == list(range(100))
    assert (tmp_path / "died").exists()


def test_a_killed_node_leaves_the_output_unchanged(cluster):
    def draw(x, rng):
        time.sleep(0.002)
        return np.full(20_000, x + rng.random()), node_id()

    (doomed,) = cluster.worker_nodes
    endless = hr.Dataset.counter()
    with endless.random_map(draw, 0, 2, executor="ray").iterator(epoch=0) as iterator:
        found, where = [], None
        while where != doomed.node_id:
            array, where = next(iterator)
            found.append(array[-1])
        cluster.remove_node(doomed, allow_graceful=False)
        later = [(array[-1], where) for array, where in results(iterator, 400)]
    add_node(cluster, 1)
    assert later[-1][1] == cluster.head_node.node_id
    found += [value for value, _ in later]
    expected = endless.random_map(lambda x, rng: x + rng.random(), 0).take(len(found))
    assert found == list(expected.iterator(epoch=0))


def test_a_local_cluster_keeps_to_loopback_and_ends_with_its_program():
    code = """
        import contextlib, os, time, psutil, headrace as hr
        for name in "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED":
            del os.environ[name]
        slow = hr.Dataset.counter().map(lambda x: time.sleep(0.01), executor="ray")
        next(running := iter(slow.prefetch(1000)))
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):  # Some only help with the start.
                assert "dashboard.py" not in " ".join(process.cmdline())
                for socket in process.net_connections():
                    print("socket", process.pid, socket.laddr.ip)
    """
    # Ray has its own say about a slow start or a full disk, on either stream.
    local = os.environ | {"RAY_ADDRESS": "local"}
    printed = subprocess.check_output(python_command(code), env=local, text=True, timeout=150)
    pids, hosts = zip(*re.findall(r"^socket (\d+) (.+)", printed, re.M), strict=True)
    assert all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
    eventually(lambda: all(map(has_ended, map(int, pids))), SECONDS)


def test_bad_setups_are_refused(monkeypatch):
    def find_nothing(address):
        raise ConnectionError

    with pytest.raises(hr.FailedPreconditionError, match="already"):
        start_local_ray()
    with pytest.raises(hr.InvalidArgumentError, match="num_cpus"):
        start_local_ray(0)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", find_nothing)
    with pytest.raises(hr.FailedPreconditionError, match=r"no cluster.*start_local_ray"):
        list(on_ray(hr.Dataset.range(3), abs))
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(MissingExtraError, match=r"pip install .*\[ray\]"):
        on_ray(hr.Dataset.range(3), abs)
