"""Real ranks, on loopback, and the PyTorch examples."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

import numpy as np
import psutil
import pytest

from ports import reserved_port
from support import run_python

torch = pytest.importorskip("torch")

EXAMPLES = Path(__file__).parents[2] / "examples"
SETTINGS = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
"""On a busy machine, several threads would spin as they wait for each other."""


@contextmanager
def torchrun(*command):
    """Gives the output of two ranks as it comes. Whatever is left of them at the end is killed."""
    launch = "-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port"
    with (
        reserved_port() as port,
        psutil.Popen(
            [sys.executable, *launch.split(), str(port), *map(str, command)],
            env=os.environ | SETTINGS,
            stdout=subprocess.PIPE,
            text=True,
        ) as job,
    ):
        try:
            yield job.stdout
        finally:
            for process in [*job.children(recursive=True), job]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


WHOLE_AND_STUCK = """
import builtins, pathlib, runpy, sys, time, torch.distributed as dist

train = runpy.run_path(sys.argv[1])["main"]
dist.init_process_group("gloo")
train(pathlib.Path(sys.argv[2]))
# The second run stops at its first checkpoint, however late the kill comes.
say = print
builtins.print = lambda *_, **__: say("Stuck.", flush=True) or time.sleep(1000)
train(pathlib.Path(sys.argv[3]))
"""


def test_a_killed_run_on_two_ranks_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    pytest.importorskip("sklearn")
    example, folders = EXAMPLES / "torch_images.py", [tmp_path / "unbroken", tmp_path / "broken"]
    for folder in folders:
        folder.mkdir()
    (script := tmp_path / "twice.py").write_text(WHOLE_AND_STUCK)
    with torchrun(script, example, *folders) as output:
        whole = list(takewhile("Stuck.\n".__ne__, output))
    assert os.listdir(folders[1]) == ["checkpoint.pt"]
    with torchrun(example, folders[1]) as output:
        assert ["Saved step 25.\n", *output] == whole
    assert int(re.search(r"(\d+) of 359 test images", whole[-1])[1]) > 330
    weights = [torch.load(folder / "model.pt") for folder in folders]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_ten_examples_on_four_ranks_give_the_metric_of_one_process(tmp_path):
    """There is no launcher, which leaves only the process group to ask for the rank."""
    code = """
        import sys, torch, torch.distributed as dist, headrace as hr

        def evaluate(rank):
            dist.init_process_group("gloo", f"file://{sys.argv[1]}", world_size=4, rank=rank)
            for examples in hr.Dataset.range(10), hr.Dataset.from_generator(lambda: range(10)):
                totals = torch.zeros(2, dtype=torch.int64)
                own = examples.map(lambda x: x * x).distribute(remainder="pad")
                for errors, valid in own.batch(2).to_torch():
                    step = torch.stack([errors[valid].sum(), valid.sum()])
                    dist.all_reduce(step)  # A rank with fewer steps would leave the others waiting.
                    totals += step
                if rank == 0:
                    print(*totals.tolist())
            dist.barrier()
            dist.destroy_process_group()

        torch.multiprocessing.start_processes(evaluate, nprocs=4, start_method="fork")
    """
    printed = run_python(code, tmp_path / "store", **SETTINGS)
    assert printed == f"{sum(x * x for x in range(10))} 10\n" * 2


def test_the_language_model_learns():
    pytest.importorskip("tokenizers")
    command = [sys.executable, EXAMPLES / "torch_language_model.py"]
    printed = subprocess.check_output(command, env=os.environ | SETTINGS, text=True)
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
    with torchrun(script, tmp_path) as output:
        ranks = json.loads(output.read().splitlines()[-1])
    assert len(ranks[0]) == 3
    for name in ranks[0]:
        epochs = np.hstack([np.reshape(rank[name]["0"], (3, 12)) for rank in ranks])
        assert np.sort(epochs).tolist() == [list(range(24))] * 3, name
        assert len(np.unique(epochs, axis=0)) == 3, name
        for runs in (rank[name] for rank in ranks):
            assert runs == {stop: runs["0"][int(stop) :] for stop in "0234"}, name
