"""Faults under `executor="ray"`. The head node has no CPU, so all actors share one other node."""

import gc
import multiprocessing
import os
import signal
import subprocess
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import headrace as hr

from ray_cluster import SECONDS, add_node, free_the_cpus, has_ended, ray_cluster
from support import eventually, ints, python_command, results

ray = pytest.importorskip("ray")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with ray_cluster(0, 1) as nodes:
        yield nodes


def on_ray(dataset, function):
    return dataset.map(function, 1, executor="ray")


def actor_process():
    return on_ray(hr.Dataset.range(1), lambda _: os.getpid()).get_single_element()


@contextmanager
def stuck_trainer(folder, ending):
    """Gives a program, and the actor in which its function is stuck after the first element."""
    code = """
        import os, pathlib, sys, time, headrace as hr
        folder = pathlib.Path(sys.argv[1])
        def stick(x):
            if x:
                (folder / str(os.getpid())).touch()
                time.sleep(1000)
        elements = iter(hr.Dataset.counter().map(stick, 1, executor="ray").prefetch(1))
        next(elements)
        exec(sys.argv[2])
    """
    free_the_cpus()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(python_command(code, folder, ending), text=True, **pipes) as trainer:
        try:
            eventually(lambda: os.listdir(folder), SECONDS)
            yield trainer, int(*os.listdir(folder))
        finally:
            trainer.kill()


def test_ctrl_c_does_not_wait_for_a_slow_function(tmp_path):
    with stuck_trainer(tmp_path, "next(elements)") as (trainer, actor):
        trainer.send_signal(signal.SIGINT)
        _, errors = trainer.communicate(timeout=SECONDS)
    assert (errors.count("Traceback"), errors.splitlines()[-1]) == (1, "KeyboardInterrupt")
    eventually(lambda: has_ended(actor), SECONDS)


def test_exit_with_a_half_used_iterator_is_prompt_and_silent(tmp_path):
    with stuck_trainer(tmp_path, "input()") as (trainer, actor):
        assert trainer.communicate("\n", SECONDS) == ("", "")
    assert trainer.returncode == 0
    eventually(lambda: has_ended(actor), SECONDS)


def test_a_killed_trainer_leaves_no_actor_and_its_checkpoint_resumes(tmp_path):
    (folder := tmp_path / "actor").mkdir()
    ending = "elements.save(folder.parent / 'state'); print(flush=True); next(elements)"
    with stuck_trainer(folder, ending) as (trainer, actor):
        assert trainer.stdout.readline() == "\n"
        trainer.kill()
    eventually(lambda: has_ended(actor), SECONDS)
    with iter(on_ray(hr.Dataset.counter(), int)) as resumed:
        resumed.restore(tmp_path / "state")
        assert results(resumed, 3) == [1, 2, 3]


def test_a_killed_worker_costs_no_data():
    with iter(on_ray(hr.Dataset.range(300), lambda x: (x, os.getpid()))) as iterator:
        found = results(iterator, 10)
        os.kill(found[-1][1], signal.SIGKILL)
        numbers, processes = zip(*found, *iterator, strict=True)
    assert numbers == tuple(range(300))
    assert len(set(processes)) == 2


def test_an_element_that_kills_every_worker_is_an_error_in_its_place():
    first, error, last = results(
        on_ray(hr.Dataset.range(3), lambda x: os._exit(1) if x == 1 else x)
    )
    assert (first, type(error), last) == (0, hr.Error, 2)
    assert "3 worker processes in a row died on this element" in str(error)
    assert "at element 1" in error.__notes__[0]


def test_kept_batches_pin_nothing_in_the_object_store():
    """They are large enough to travel through the store, and together larger than it is."""
    batches = list(on_ray(hr.Dataset.range(800), lambda x: np.full(2**15, x)).batch(4))
    assert sum(batch.nbytes for batch in batches) > 150 * 2**20
    assert [batch[0, -1] for batch in batches] == list(range(0, 800, 4))
    references = ray._private.worker.global_worker.core_worker.get_all_reference_counts
    eventually(lambda: len(references()) < 10, SECONDS)


def test_a_dropped_dataset_frees_its_data_here_and_in_the_actor(tmp_path):
    class Table:
        def look_up(self, _):
            weakref.finalize(self, (tmp_path / "freed").touch)

    table = Table()
    dataset, here = on_ray(hr.Dataset.range(1), table.look_up), weakref.ref(table)
    assert list(dataset) == [None]
    del dataset, table
    eventually(lambda: gc.collect() is None or (here() is None and os.listdir(tmp_path)), SECONDS)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_is_refused_and_leaves_the_parents_actors_alone():
    def refused():
        with pytest.raises(hr.FailedPreconditionError, match=r'a fork .* "spawn"'):
            actor_process()
        gc.collect()

    before = actor_process()
    child = multiprocessing.get_context("fork").Process(target=refused, daemon=True)
    child.start()
    child.join(SECONDS)
    assert (child.exitcode, actor_process()) == (0, before)


def test_a_full_cluster_is_waited_for_and_then_given_up_on(monkeypatch, caplog):
    free_the_cpus()
    everything = ray.util.placement_group([{"CPU": 1}])
    assert everything.wait(SECONDS)
    try:
        with monkeypatch.context() as patch:
            patch.setenv("HEADRACE_RAY_WAIT_SECONDS", "1")
            with pytest.raises(hr.FailedPreconditionError, match=r"given up .* has 1, of which"):
                actor_process()
        assert "will wait up to 1 seconds" in caplog.text
        waiting = iter(on_ray(hr.Dataset.range(5), abs))
        with ThreadPoolExecutor() as threads, waiting:
            found = threads.submit(ints, waiting)
            time.sleep(0.2)
            assert not found.done()
            ray.util.remove_placement_group(everything)
            assert found.result(SECONDS) == list(range(5))
    finally:
        ray.util.remove_placement_group(everything)


def test_losing_every_worker_costs_only_time_until_a_node_comes(cluster, monkeypatch):
    def lose_the_node():
        cluster.remove_node(*cluster.worker_nodes, allow_graceful=False)

    iterator = iter(on_ray(hr.Dataset.range(500), lambda x: np.full(20_000, x)))
    with ThreadPoolExecutor() as threads, iterator:
        found = results(iterator, 10)
        lose_the_node()
        rest = threads.submit(results, iterator)
        eventually(lambda: "CPU" not in ray.cluster_resources(), SECONDS)
        assert not rest.done()
        add_node(cluster, 1)
        assert [array[-1] for array in found + rest.result(SECONDS)] == list(range(500))

    lose_the_node()
    eventually(lambda: "CPU" not in ray.cluster_resources(), SECONDS)
    monkeypatch.setenv("HEADRACE_RAY_WAIT_SECONDS", "0.2")
    try:
        with pytest.raises(hr.FailedPreconditionError, match="the cluster has 0, of which 0"):
            actor_process()
    finally:
        add_node(cluster, 1)
