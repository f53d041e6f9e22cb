"""Real ranks, on loopback, and the PyTorch examples."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

torch = pytest.importorskip("torch")

EXAMPLES = Path(__file__).parents[2] / "examples"


@contextmanager
def torchrun(ranks, *command):
    """Gives the job's output as it comes. Whatever is left of the job at the end is killed."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    options = f"--nproc-per-node={ranks} --master-addr=127.0.0.1 --master-port={port}".split()
    with psutil.Popen(
        [sys.executable, "-m", "torch.distributed.run", *options, *map(str, command)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        text=True,
    ) as job:
        try:
            yield job.stdout
        finally:
            for process in [*job.children(recursive=True), job]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def test_a_killed_run_on_two_ranks_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    pytest.importorskip("sklearn")
    script, broken, unbroken = EXAMPLES / "torch_images.py", tmp_path / "a", tmp_path / "b"
    with torchrun(2, script, broken) as output:
        assert output.readline() == "Saved step 25.\n"
    assert not (broken / "model.pt").exists()
    with torchrun(2, script, broken) as first, torchrun(2, script, unbroken) as second:
        resumed, whole = first.readlines(), second.readlines()
    assert 0 < len(resumed) < len(whole)
    assert resumed == whole[-len(resumed) :]
    assert int(re.search(r"(\d+) of 359 test images", whole[-1])[1]) > 330
    weights = [torch.load(folder / "model.pt") for folder in (broken, unbroken)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


EVALUATION = """
import os, torch, torch.distributed as dist, headrace as hr

dist.init_process_group("gloo")
del os.environ["RANK"], os.environ["WORLD_SIZE"]  # Leaves only the process group to ask.
report = []
for examples in hr.Dataset.range(10), hr.Dataset.from_generator(lambda: range(10)):
    totals = torch.zeros(2, dtype=torch.int64)
    own = examples.map(lambda x: x * x).distribute(remainder="pad")
    for errors, valid in own.batch(2).to_torch():
        step = torch.stack([errors[valid].sum(), valid.sum()])
        dist.all_reduce(step)  # A rank with fewer steps would leave the others waiting here.
        totals += step
    report.append(totals.tolist())
if dist.get_rank() == 0:
    print(report)
dist.destroy_process_group()
"""


def test_ten_examples_on_four_ranks_give_the_metric_of_one_process(tmp_path):
    (script := tmp_path / "evaluate.py").write_text(EVALUATION)
    with torchrun(4, script) as output:
        assert json.loads(output.read()) == [[sum(x * x for x in range(10)), 10]] * 2


def test_the_language_model_learns():
    pytest.importorskip("tokenizers")
    command = [sys.executable, EXAMPLES / "torch_language_model.py"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", printed))
    assert last < first - 2
