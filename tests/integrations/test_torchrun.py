"""Real ranks, on loopback, and the PyTorch examples."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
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


TRAINERS = """
import itertools, json, logging, sys, warnings
import accelerate, lightning, torch, torch.distributed as dist, headrace as hr

warnings.simplefilter("ignore")
logging.disable(logging.INFO)
folder = sys.argv[1]

def loader(passes=1):
    own = hr.Dataset.range(24).global_shuffle(seed=0).distribute()
    return own.repeat(passes).batch(4).prefetch().to_torch()

class Model(lightning.LightningModule):
    def __init__(self, passes):
        super().__init__()
        self.weight, self.seen, self.passes = torch.nn.Parameter(torch.zeros(())), [], passes

    def train_dataloader(self):
        return loader(self.passes)

    def training_step(self, batch):
        self.seen.append(batch.tolist())
        return self.weight * batch.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

def with_lightning(passes, stop=None):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        f"{folder}/{passes}", "{step}", save_top_k=0 if stop else -1, every_n_train_steps=1
    )
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, max_steps=9, logger=False, callbacks=saver,
        enable_progress_bar=False, enable_model_summary=False,
    )
    trainer.fit(model := Model(passes), ckpt_path=stop and f"{folder}/{passes}/step={stop}.ckpt")
    return model.seen

def with_accelerate(stop=None):
    accelerator, seen = accelerate.Accelerator(cpu=True), []
    batches = accelerator.prepare(loader())
    accelerator.register_for_checkpointing(batches)
    if stop:
        accelerator.load_state(f"{folder}/step {stop}")
    for batch in itertools.chain.from_iterable(itertools.repeat(batches)):
        seen.append(batch.tolist())
        if not stop:
            accelerator.save_state(f"{folder}/step {len(seen)}")
            accelerator.wait_for_everyone()
        if len(seen) + (stop or 0) == 9:
            return seen

runs = {
    "Lightning": lambda stop: with_lightning(1, stop),
    "Lightning, endless": lambda stop: with_lightning(None, stop),
    "Accelerate": with_accelerate,
}
own = {name: {stop or 0: run(stop) for stop in (None, 2, 3, 4)} for name, run in runs.items()}
dist.all_gather_object(both := [None, None], own)
if dist.get_rank() == 0:
    print(json.dumps(both))
"""


def test_lightning_and_accelerate_share_out_each_epoch_and_resume_from_rank_zeros_state(tmp_path):
    if not find_spec("lightning") or not find_spec("accelerate"):
        pytest.skip("needs Lightning and Accelerate")
    (script := tmp_path / "train.py").write_text(TRAINERS)
    with torchrun(2, script, tmp_path) as output:
        ranks = json.loads(output.read().splitlines()[-1])
    assert len(ranks[0]) == 3
    for name in ranks[0]:
        epochs = np.hstack([np.reshape(rank[name]["0"], (3, 12)) for rank in ranks])
        assert np.sort(epochs).tolist() == [list(range(24))] * 3, name
        assert len(np.unique(epochs, axis=0)) == 3, name
        for runs in (rank[name] for rank in ranks):
            assert runs == {stop: runs["0"][int(stop) :] for stop in "0234"}, name
