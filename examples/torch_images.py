"""Trains an image classifier on several ranks. Kill it and start it again, and it goes on exactly.

    torchrun --nproc-per-node 2 examples/torch_images.py FOLDER

It may go on with another number of ranks, too. It needs the extras `torch` and `examples`. The
data is scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak).
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn

import headrace as hr

EPOCHS, GLOBAL_BATCH, SAVE_EVERY = 8, 48, 25


def augment(example, rng):
    noise = 0.05 * rng.standard_normal((1, 8, 8), np.float32)
    return example | {"image": example["image"] + noise}


def loaders():
    images, labels = load_digits(return_X_y=True)
    columns = {"image": images.reshape(-1, 1, 8, 8).astype(np.float32) / 16, "label": labels}
    train, test = hr.Dataset.from_tensor_slices(columns).split([0.8, 0.2], seed=0)
    size = GLOBAL_BATCH // dist.get_world_size()
    train = train.global_shuffle(seed=0).random_map(augment, seed=0)
    return (
        train.distribute(remainder="drop", multiple_of=size).batch(size).prefetch().to_torch(),
        test.distribute(remainder="pad").batch(size).to_torch(),
    )


@torch.no_grad()
def evaluate(model, loader):
    """The mask leaves out the padding, so each example counts once on any number of ranks."""
    counts = torch.zeros(2, dtype=torch.int64)
    for batch in loader:
        right = model(batch["image"]).argmax(1) == batch["label"]
        counts += torch.stack([right[batch["valid"]].sum(), batch["valid"].sum()])
    dist.all_reduce(counts)
    return counts.tolist()


def main(folder):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 36, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    train, test = loaders()
    parts = {"model": model, "optimizer": optimizer, "input": train}
    first_epoch, step, leader = 0, 0, dist.get_rank() == 0

    checkpoint = folder / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        first_epoch, step = saved["epoch"], saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    parallel = nn.parallel.DistributedDataParallel(model)
    for epoch in range(first_epoch, EPOCHS):
        train.set_epoch(epoch)
        for batch in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(parallel(batch["image"]), batch["label"]).backward()
            optimizer.step()
            step += 1
            if leader and step % SAVE_EVERY == 0:
                # The input has random access, so one rank's state serves them all.
                saved = {name: part.state_dict() for name, part in parts.items()}
                torch.save(saved | {"epoch": epoch, "step": step}, folder / "partial.pt")
                (folder / "partial.pt").replace(checkpoint)
                print(f"Saved step {step}.", flush=True)

    right, count = evaluate(model, test)
    if leader:
        torch.save(model.state_dict(), folder / "model.pt")
        print(f"After {step} steps, {right} of {count} test images are right.")


if __name__ == "__main__":
    (output := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    dist.init_process_group("gloo")
    main(output)
    dist.destroy_process_group()
