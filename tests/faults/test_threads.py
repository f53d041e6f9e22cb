"""Faults on the thread executor, for each way in which a plan can come to use threads."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import pytest

import headrace as hr

from support import python_command, run_python

PLANS = {
    "serial": "hr.Dataset.range(N).map(f)",
    "prefetch": "hr.Dataset.range(N).map(f).prefetch()",
    "parallel": "hr.Dataset.range(N).map(f, 3).batch(1).unbatch().prefetch(2)",
    "tuned": "hr.Dataset.range(N).map(f, hr.AUTOTUNE)",
    "interleave": "hr.Dataset.range(N // 10).interleave("
    "lambda i: hr.Dataset.range(10 * i, 10 * i + 10).map(f, 2), 3, num_parallel_calls=3)",
    "generator": "hr.Dataset.from_generator(lambda: map(f, range(N))).prefetch(2)",
    "seated generator": "hr.Dataset.from_generator(lambda: map(f, range(N))).map(abs, 2)",
    "gathered": "hr.Dataset.range(N).map(f, 3)[:].prefetch(2)",
    "long": "reduce(lambda ds, _: ds.skip(0), range(120), hr.Dataset.range(N).map(f))",
}
each_plan = pytest.mark.parametrize("plan", PLANS.values(), ids=PLANS)
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PRELUDE = """
        import os, sys, threading, time, warnings, headrace as hr
        from functools import reduce
        warnings.simplefilter("ignore", DeprecationWarning)
        N = 300
"""


@each_plan
@pytest.mark.parametrize("slow", ["time.sleep(600)", "all(iter(lambda: True, 0))"])
def test_ctrl_c_during_a_slow_function_ends_the_program(plan, slow):
    code = f"""{PRELUDE}
        f = lambda x: os.write(1, b"\\n") and {slow}
        list({plan})
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(python_command(code), **pipes) as process:
        process.stdout.readline()
        time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[1].endswith(b"KeyboardInterrupt\n")


@each_plan
def test_exit_with_a_half_used_iterator_is_silent(plan):
    code = f"""{PRELUDE}
        f = lambda x: time.sleep(600) if stuck else x
        stuck = False
        kept = iter({plan})
        print(next(kept))
        stuck = True
    """
    assert run_python(code) == "0\n"


@needs_fork
@each_plan
def test_a_fork_in_mid_run_leaves_the_iterator_to_the_parent(plan):
    code = f"""{PRELUDE}
        f = lambda x: time.sleep(0.0002) or int(x)
        dataset = {plan}
        running, seen = iter(dataset), []
        reader = threading.Thread(target=seen.extend, args=[running])
        reader.start()
        children = []
        for share in range(3):
            while len(seen) <= share * 50:
                time.sleep(0.001)
            children.append(os.fork())
            if not children[-1]:
                try:
                    next(running)
                except hr.FailedPreconditionError as error:
                    sys.exit("forked" not in str(error) or sorted(dataset) != list(range(N)))
                sys.exit(1)
        reader.join()
        print(sorted(seen) == list(range(N)), [os.waitpid(child, 0)[1] for child in children])
    """
    assert run_python(code) == "True [0, 0, 0]\n"


@each_plan
def test_threads_that_share_an_iterator_get_each_element_once(plan):
    names = {"hr": hr, "f": int, "N": 2000, "reduce": reduce}
    with iter(eval(plan, names)) as iterator, ThreadPoolExecutor(4) as threads:
        shares = list(threads.map(list, [iterator] * 4))
    assert sorted(x for share in shares for x in share) == list(range(2000))


@each_plan
@pytest.mark.parametrize("allowed", [0, 2])
def test_a_limit_on_threads_gives_the_whole_output_or_an_error(plan, allowed):
    code = f"""{PRELUDE}
        start = threading.Thread.start
        def limited(thread):
            if threading.active_count() > {allowed}:
                raise RuntimeError("can't start new thread")
            start(thread)
        threading.Thread.start = limited
        f = lambda x: time.sleep(0.0005) or int(x)
        try:
            print(sorted({plan}) == list(range(N)))
        except RuntimeError as error:
            print(error)
    """
    assert run_python(code) in ("True\n", "can't start new thread\n")


def test_keeping_10_000_batches_holds_only_their_own_memory():
    code = """
        import numpy as np, psutil, headrace as hr
        rows = hr.Dataset.from_tensor_slices(np.ones((4096, 1024), np.uint8)).repeat()
        batches = rows.shuffle(1000, seed=0).map(lambda row: row[:8], 2).batch(32).prefetch()
        process, iterator = psutil.Process(), iter(batches)
        next(iterator)
        before, descriptors = process.memory_info().rss, len(process.open_files())
        kept = [next(iterator) for _ in range(10_000)]
        print(process.memory_info().rss - before, len(process.open_files()) - descriptors)
    """
    growth, descriptors = map(int, run_python(code).split())
    assert descriptors == 0
    assert growth < 64 << 20  # The rows that they were cut from are 320 MiB.


@pytest.mark.parametrize("source", ["numbers.map(grow)", "generated"])
def test_results_that_suddenly_grow_come_at_most_1024_at_a_time(source):
    code = f"""
        import tracemalloc, numpy as np, headrace as hr
        grow = lambda i: np.ones(1 if i < 20_000 else 2**14, np.uint8)
        numbers = hr.Dataset.range(40_000)
        generated = hr.Dataset.from_generator(lambda: map(grow, range(40_000)))
        tracemalloc.start()
        print({source}.reduce(0, lambda count, _: count + 1))
        print(tracemalloc.get_traced_memory()[1] // 2**14)
    """
    count, held = map(int, run_python(code).split())
    assert count == 40_000
    assert held < 5 * 1024  # Two requests, each with its copy. Requests of 8,192 hold over 16,000.


def test_ctrl_c_also_stops_the_functions_on_other_threads():
    code = """
        import os, signal, time, headrace as hr
        from support import eventually
        inside = set()
        def endless(x):
            inside.add(x)
            try:
                if x == 3:
                    os.kill(os.getpid(), signal.SIGINT)
                while True:
                    time.sleep(0.01)
            finally:
                inside.remove(x)
        try:
            list(hr.Dataset.range(9).map(endless, 4))
        except KeyboardInterrupt:
            eventually(lambda: not inside)
            print(len(list(hr.Dataset.range(9).map(abs, 4))))
    """
    assert run_python(code) == "9\n"
