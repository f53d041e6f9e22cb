"""Trains a click model in JAX from TFRecords, and saves the model and the input with Orbax.

The run stops halfway and resumes from the checkpoint. The clicks are made up: they follow a hidden
logistic model of a few counts and hashed categories.
"""

import sys
import tempfile
from itertools import islice
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

import headrace as hr
from headrace.integrations.orbax import IteratorState

COUNTS, FIELDS, BUCKETS = 4, 6, 256
SHARDS, RECORDS, BATCH_SIZE, STEPS = 4, 3000, 256, 200
FEATURES = {
    "counts": hr.io.FixedLenFeature([COUNTS], np.float32),
    "categories": hr.io.FixedLenFeature([FIELDS], np.int64),
    "clicked": hr.io.FixedLenFeature([], np.int64),
}


def write_files(folder):
    rng = np.random.default_rng(0)
    hashes, appeal = rng.integers(2**63, size=(FIELDS, 20)), rng.normal(size=(FIELDS, 20))
    for name in [*(f"train-{shard}" for shard in range(SHARDS)), "test"]:
        counts = rng.poisson(3, (RECORDS, COUNTS)).astype(np.float32)
        picks = np.arange(FIELDS), rng.integers(20, size=(RECORDS, FIELDS))
        logits = appeal[picks].sum(axis=1) + np.log1p(counts) @ [1, -1, 0.5, -0.5]
        clicked = (logits > rng.logistic(size=RECORDS)).astype(np.int64)
        columns = {"counts": counts, "categories": hashes[picks], "clicked": clicked}
        hr.Dataset.from_tensor_slices(columns).to_tfrecord(folder / f"{name}.tfrecord")


def prepare(batch):
    # The hashes need 64 bits, which JAX would not keep, so they are folded into buckets here.
    return np.log1p(batch["counts"]), batch["categories"] % BUCKETS, batch["clicked"]


def training_batches(folder):
    """Each batch is split over all the devices."""
    mesh = jax.sharding.Mesh(jax.devices(), "batch")
    return (
        hr.TFRecordDataset(folder / "train-*.tfrecord")
        .shuffle(5000, seed=0)
        .repeat()
        .batch(BATCH_SIZE)
        .parse_example(FEATURES)
        .map(prepare)
        .prefetch_to_device(jax.NamedSharding(mesh, jax.P("batch")))
    )


def new_model():
    return {"counts": np.zeros(COUNTS, "f4"), "categories": np.zeros((FIELDS, BUCKETS), "f4")}


def loss(model, counts, categories, clicked):
    chosen = jax.nn.one_hot(categories, BUCKETS) * model["categories"]
    logits = counts @ model["counts"] + chosen.sum(axis=(1, 2))
    return jnp.mean(jax.nn.softplus(logits) - clicked * logits)


@jax.jit
def learn(model, batch):
    return jax.tree.map(
        lambda weights, slope: weights - slope, model, jax.grad(loss)(model, *batch)
    )


def train(model, batches, steps):
    for batch in islice(batches, steps):
        model = jax.block_until_ready(learn(model, batch))
    return model


def main(folder):
    write_files(folder)
    (test,) = hr.TFRecordDataset(folder / "test.tfrecord").batch(RECORDS).parse_example(FEATURES)
    print(f"Test loss before training: {loss(new_model(), *prepare(test)):.3f}")

    with ocp.CheckpointManager(folder / "checkpoints") as manager:
        with iter(training_batches(folder)) as batches:
            model = train(new_model(), batches, STEPS // 2)
            items = {"model": ocp.args.StandardSave(model), "input": IteratorState(batches)}
            manager.save(STEPS // 2, args=ocp.args.Composite(**items))
            unbroken = train(model, batches, STEPS // 2)
        manager.wait_until_finished()

        with iter(training_batches(folder)) as batches:
            items = {
                "model": ocp.args.StandardRestore(new_model()),
                "input": IteratorState(batches),
            }
            model = manager.restore(STEPS // 2, args=ocp.args.Composite(**items))["model"]
            resumed = train(model, batches, STEPS // 2)

    print(f"Test loss after {STEPS} steps: {loss(resumed, *prepare(test)):.3f}")
    if not jax.tree.all(jax.tree.map(np.array_equal, resumed, unbroken)):
        sys.exit("The resumed run differs from the unbroken one.")
    print("The resumed run ended with exactly the weights of the unbroken one.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
