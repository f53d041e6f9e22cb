"""Faults on the process executor."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import headrace as hr
from headrace.runtime.processes import worker
from headrace.runtime.processes.pool import POOL

from support import eventually, plain, python_command, results, run_python
from workers import is_gone, linux, on_processes, pids

PRELUDE = """
        import gc, os, resource, sys, threading, time, warnings, psutil, numpy as np, headrace as hr
        warnings.simplefilter("ignore", DeprecationWarning)
        def images(count, size=8):
            make = lambda index: np.full(40_000, index, np.int32)
            return hr.Dataset.range(count).map(make, 2, executor="process").batch(size)
        def are_right(batches):
            rows = (row for batch in batches for row in batch)
            return sum(bool((row == index).all()) for index, row in enumerate(rows))
"""

# Deaths


def test_a_killed_workers_piece_is_redone(tmp_path):
    def die_once(x):
        if x % 100 == 50 and not (tmp_path / str(x)).exists():
            (tmp_path / str(x)).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    assert list(on_processes(hr.Dataset.range(200), die_once)) == list(range(200))
    assert len(os.listdir(tmp_path)) == 2


def test_a_worker_that_is_killed_while_idle_is_replaced():
    (pid,) = pids(hr.Dataset.range(1))
    os.kill(pid, signal.SIGKILL)
    assert pid not in pids(hr.Dataset.range(9))


def test_an_element_that_keeps_killing_workers_is_an_error():
    found = results(on_processes(hr.Dataset.range(99), lambda x: os._exit(3) if x == 70 else x))
    error = found.pop(70)
    assert found == [*range(70), *range(71, 99)]
    assert "exited with status 3" in str(error)
    assert "element 70" in error.__notes__[0]


def test_a_function_that_always_crashes_ends_the_iteration_after_few_restarts(tmp_path):
    def crash(_):
        (tmp_path / str(os.getpid())).touch()
        os.kill(os.getpid(), signal.SIGKILL)

    dataset = on_processes(hr.Dataset.range(10**6), crash, 1).batch(999).ignore_errors()
    with pytest.raises(hr.Error, match="die on every element") as caught:
        list(dataset)
    assert "SIGKILL" in str(caught.value.__cause__)
    assert len(os.listdir(tmp_path)) < 20


def test_a_worker_that_is_killed_from_outside_loses_no_batch():
    code = f"""{PRELUDE}
        def disturbed(batches):
            for number, batch in enumerate(batches):
                if number in (10, 25):
                    psutil.Process().children()[0].kill()
                yield batch
        print(are_right(list(disturbed(images(400)))))
    """
    assert run_python(code) == "400\n"


def test_workers_that_cannot_start_are_an_error(monkeypatch):
    POOL.end_idle()
    monkeypatch.setattr(worker, "_BOOTSTRAP", "raise SystemExit(5)")
    with pytest.raises(hr.Error, match=r"died while starting.*status 5"):
        list(on_processes(hr.Dataset.range(1), abs))


# Endings


def test_closing_stops_the_calls_and_keeps_the_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.iterator.GRACE_SECONDS", 60)  # Whatever the machine's load.

    def slow(x):
        (tmp_path / str(x)).touch()
        time.sleep(0.02 * (x > 200))
        return os.getpid()

    with iter(on_processes(hr.Dataset.range(10_000), slow)) as iterator:
        used = set(results(iterator, 200))
    calls = len(os.listdir(tmp_path))
    time.sleep(0.1)
    assert len(os.listdir(tmp_path)) == calls
    assert not any(map(is_gone, used))


def test_closing_kills_a_stuck_worker(tmp_path):
    def stuck(x):
        if x:
            (tmp_path / str(os.getpid())).touch()
            time.sleep(1000)

    with iter(on_processes(hr.Dataset.range(2), stuck)) as iterator:
        next(iterator)
        eventually(lambda: os.listdir(tmp_path), 60)
    assert is_gone(int(*os.listdir(tmp_path)))


def test_idle_workers_end_and_an_open_iterator_goes_on():
    code = """
        import psutil, threading, headrace as hr
        from headrace.runtime.processes import pool
        from support import eventually
        pool.IDLE_SECONDS = 0.1
        iterator = iter(hr.Dataset.range(99).map(lambda x: x + 1, executor="process"))
        next(iterator)
        eventually(lambda: not psutil.Process().children() and threading.active_count() == 1, 60)
        print(sum(iterator))
    """
    assert int(run_python(code)) == sum(range(2, 100))


_STUCK = """
    import os, re, sys, time, headrace as hr
    def stuck(x):
        os.write(1, b"%d\\n" % os.getpid())
        re.match("(a*)*b", "a" * 99) if sys.platform == "linux" else time.sleep(999)
    iterator = iter(hr.Dataset.range(9).map(stuck, 2, executor="process"))
    try:
        next(iterator)
    except KeyboardInterrupt:
        pass
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_its_parent_even_if_it_holds_the_gil(number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(python_command(_STUCK), start_new_session=True, **pipes) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        try:
            os.killpg(parent.pid, number)
            eventually(lambda: all(map(is_gone, workers)))
        finally:
            for pid in workers:
                if not is_gone(pid):
                    os.kill(pid, signal.SIGKILL)
        assert parent.stderr.read() == b""


def test_exit_is_silent_and_keeps_what_workers_printed():
    code = """
        import os, headrace as hr
        numbers = hr.Dataset.range(10**9).map(lambda x: x or print(os.getpid()), executor="process")
        iterator = iter(numbers.prefetch())
        next(iterator)
    """
    assert not psutil.pid_exists(int(run_python(code, PYTHONDEVMODE="1")))


def test_a_fork_starts_workers_of_its_own():
    code = """
        import os, warnings, headrace as hr
        warnings.simplefilter("ignore", DeprecationWarning)
        parents = hr.Dataset.range(3).map(lambda _: os.getppid(), 1, executor="process")
        assert set(parents) == {os.getpid()}
        if child := os.fork():
            os.waitpid(child, 0)
        print(set(parents) == {os.getpid()})
    """
    assert run_python(code).split() == ["True", "True"]


@linux
def test_a_killed_parent_leaves_no_shared_memory():
    code = f"""{PRELUDE}
        batches = iter(images(10**6))
        kept = [next(batches) for _ in range(20)]
        print(flush=True)
        time.sleep(600)
    """
    with subprocess.Popen(python_command(code), stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        family = [psutil.Process(parent.pid), *psutil.Process(parent.pid).children()]
        paths = {place.path for member in family for place in member.memory_maps()}
        parent.kill()
    eventually(lambda: all(is_gone(member.pid) for member in family))
    # Memory without a name ends with the processes that map it.
    assert len(family) == 3
    assert any(path.startswith("/memfd:headrace") for path in paths)
    assert not any(path.startswith("/dev/shm") for path in paths)


def test_forks_in_mid_run_hang_nobody_and_share_no_batch():
    code = f"""{PRELUDE}
        batches, children = iter(images(480)), []
        wait, go = os.pipe()
        for number, batch in enumerate(batches):
            assert (batch.T == np.arange(8) + 8 * number).all()
            if number % 20 == 10:
                children.append(os.fork())
                if not children[-1]:
                    batch[0] = -1
                    os.read(wait, 1)  # Until the parent has had every chance to reuse the memory.
                    unchanged = (batch[1:].T == np.arange(1, 8) + 8 * number).all()
                    sys.exit(not unchanged or number == 10 and are_right(images(16)) != 16)
                time.sleep(0.02)
                assert batch[0, 0] >= 0
                batch[:] = -2
        os.write(go, b"go!")
        print([os.waitpid(child, 0)[1] for child in children])
    """
    assert run_python(code) == "[0, 0, 0]\n"


# Shortages


@linux
def test_a_tiny_dev_shm_does_not_matter():
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=4k tmpfs /dev/shm"
    if subprocess.run([*private, mount], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    python = python_command(f"{PRELUDE}        print(are_right(images(200)))")
    assert subprocess.check_output([*private, f'{mount} && exec "$@"', "-", *python]) == b"200\n"


@pytest.mark.parametrize("limit", [0, 1_000_000])
def test_shared_memory_that_cannot_grow_does_not_matter(limit):
    code = f"""{PRELUDE}
        sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"
        resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
        table = np.arange(200)[:, None].repeat(40_000, axis=1)
        rows = hr.Dataset.from_indexable(table, 2, executor="process")
        print(are_right(images(200)), are_right(rows.batch(8)))
    """
    assert run_python(code) == "200 200\n"


@linux
def test_a_shortage_of_descriptors_gives_the_right_output_or_says_so():
    code = f"""{PRELUDE}
        from headrace.runtime.processes.pool import POOL
        list(images(99))
        for spare in 2, 5, 9, 10, 12, 16:
            POOL.end_idle()
            limit = psutil.Process().num_fds() - 1 + spare
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            try:
                print(are_right(list(images(200))))
            except hr.Error as error:
                print(error)
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    """
    first, *others, last = run_python(code).splitlines()
    assert "worker process cannot be started: [Errno 24] Too many open files" in first
    assert all(line == "200" or "Too many open files" in line for line in others)
    assert last == "200"


@linux
def test_keeping_ten_thousand_batches_exhausts_nothing():
    code = f"""{PRELUDE}
        from headrace.runtime.processes import pool
        pool.IDLE_SECONDS = 10_000  # After a pause, workers would begin new blocks.
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        make = lambda index: (np.full(16_384, index, np.int32), np.full(9, index))
        pairs = hr.Dataset.range(20_000).map(make, 2, executor="process").batch(2)
        # Every large array stays for a while, and one in a hundred stays for good.
        kept = []
        for number, (large, small) in enumerate(pairs):
            kept.append([large, small])
            if number >= 500 and number % 100:
                kept[number - 500][0] = None
        print(len(kept), all((a.T == [2 * n, 2 * n + 1]).all()
                             for n, pair in enumerate(kept) for a in pair if a is not None))
        print(str(psutil.Process().memory_maps(False)).count("memfd:headrace") <= 14)
    """
    assert run_python(code).split() == ["10000", "True", "True"]


@linux
def test_a_dropped_dataset_frees_its_data_in_workers():
    code = f"""{PRELUDE}
        from support import eventually
        class Table:
            def __init__(self):
                self.rows, self.text, self.cycle = np.ones((50, 2**17)), b"a" * 50 * 2**20, self
            def __len__(self):
                return 50
            def __getitem__(self, index):
                return self.rows[index].sum()
        dataset = hr.Dataset.from_indexable(Table(), 1, executor="process")
        print(len(list(dataset)))
        (worker,) = psutil.Process().children()
        before = worker.memory_info().rss
        gc.disable()
        del dataset
        eventually(lambda: worker.memory_info().rss < before - 95 * 2**20, 60)
    """
    assert run_python(code) == "50\n"


@linux
def test_a_thousand_epochs_stay_flat():
    code = f"""{PRELUDE}
        table = list(np.ones((4, 20_000)))
        dataset = hr.Dataset.from_indexable(table, 1, executor="process").global_shuffle().batch(2)
        def use(epochs):
            assert all(sum(map(np.sum, dataset)) == 80_000 for _ in range(epochs))
            family = [psutil.Process(), *psutil.Process().children()]
            usage = [(p.memory_info().rss / 4e6, p.num_fds(), p.num_threads()) for p in family]
            return np.array(usage)
        before = use(100)
        print((use(1000) - before).max() <= 2)
    """
    assert run_python(code) == "True\n"


def test_elements_of_a_hundred_megabytes():
    large = hr.Dataset.range(3).map(lambda index: np.full(100_000_000, index, np.uint8))
    found = on_processes(large, lambda x: np.add(x, 1, out=x), 1)
    assert [(x.size, x.min(), x.max()) for x in found] == [(10**8, n, n) for n in (1, 2, 3)]


# Sharing and resuming


def _noisy(index, rng):
    if index % 50 == 49:
        raise KeyError(index)
    return np.full(20_000, index + rng.random())


def _batches(source, **where):
    return source.random_map(_noisy, seed=0, **where).batch(6)


def _summaries(batches):
    return [plain(b) if isinstance(b, Exception) else b[:, -1].tolist() for b in batches]


@pytest.mark.parametrize("stream", [False, True])
def test_a_run_resumes_with_other_parallelism(stream):
    source = hr.Dataset.range(300)
    source = source.filter(lambda _: True) if stream else source
    found, state = [], iter(_batches(source)).state_dict()
    for workers in 2, 1, None, 3, 2:
        where = {"num_parallel_calls": workers, "executor": "process"} if workers else {}
        with iter(_batches(source, **where)) as iterator:
            iterator.load_state_dict(state)
            found += results(iterator, 12)
            state = iterator.state_dict()
    assert _summaries(found) == _summaries(results(_batches(source)))


def test_threads_that_share_an_iterator_get_each_element_once():
    iterator = iter(on_processes(hr.Dataset.range(3000), int))
    with ThreadPoolExecutor(4) as threads:
        shares = list(threads.map(list, [iterator] * 4))
    assert sorted(x for share in shares for x in share) == list(range(3000))
