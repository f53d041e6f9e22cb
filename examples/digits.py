"""Trains a small NumPy classifier from TFRecords, stops midway, and resumes in a new process.

The data is scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak).
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rich.progress import Progress

import headrace as hr

EPOCHS, BATCH_SIZE, SHARDS = 100, 64, 4
TRAINING_EXAMPLES = 1500
STEPS = EPOCHS * TRAINING_EXAMPLES // BATCH_SIZE
FEATURES = {
    "image": hr.io.FixedLenFeature([64], np.float32),
    "label": hr.io.FixedLenFeature([], np.int64),
}


def write_files(folder):
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    parts = {f"train-{n}": order[n:TRAINING_EXAMPLES:SHARDS] for n in range(SHARDS)}
    for name, rows in (parts | {"test": order[TRAINING_EXAMPLES:]}).items():
        with hr.io.TFRecordWriter(folder / f"{name}.tfrecord") as writer:
            for row in rows:
                writer.write(
                    hr.io.encode_example({"image": images[row] / 16, "label": labels[row]})
                )


def add_noise(example, rng):
    return example["image"] + 0.1 * rng.standard_normal(64, np.float32), example["label"]


def training_batches(folder):
    return (
        hr.TFRecordDataset(folder / "train-*.tfrecord")
        .shuffle(1000, seed=0)
        .parse_example(FEATURES)
        .repeat(EPOCHS)
        .random_map(add_noise, seed=0, num_parallel_calls=hr.AUTOTUNE)
        .batch(BATCH_SIZE, drop_remainder=True)
        .prefetch()
    )


def new_model():
    rng = np.random.default_rng(0)
    return {"hidden": rng.normal(0, 0.15, (64, 64)), "output": rng.normal(0, 0.15, (64, 10))}


def forward(model, images):
    hidden = np.maximum(images @ model["hidden"], 0)
    return hidden, hidden @ model["output"]


def learn(model, images, labels, rate=0.3):
    """One step of gradient descent on the cross-entropy."""
    hidden, logits = forward(model, images)
    error = np.exp(logits - logits.max(axis=1, keepdims=True))
    error /= error.sum(axis=1, keepdims=True)
    error[np.arange(len(labels)), labels] -= 1
    error *= rate / len(labels)
    model["hidden"] -= images.T @ (error @ model["output"].T * (hidden > 0))
    model["output"] -= hidden.T @ error


def accuracy(model, folder):
    (test,) = hr.TFRecordDataset(folder / "test.tfrecord").parse_example(FEATURES).batch(1000)
    return np.mean(forward(model, test["image"])[1].argmax(axis=1) == test["label"])


def train(title, folder, model, batches, steps):
    learn(model, *next(batches))  # Untimed: the first batch ever compiles the parser.
    start = time.perf_counter()
    with Progress() as progress:
        for _ in progress.track(steps[1:], description=f"{title:<14}"):
            learn(model, *next(batches))
    speed = len(steps[1:]) * BATCH_SIZE / (time.perf_counter() - start)
    print(f"  step {steps.stop}: {accuracy(model, folder):.1%} accurate, {speed:,.0f} examples/s")


def resume(folder):
    model = dict(np.load(folder / "model.npz"))
    with iter(training_batches(folder)) as batches:
        batches.restore(folder / "input.checkpoint")
        train("Resumed run", folder, model, batches, range(STEPS // 2, STEPS))
    np.savez(folder / "model.npz", **model)


def main(folder):
    write_files(folder)
    model = new_model()
    with iter(training_batches(folder)) as batches:
        train("First half", folder, model, batches, range(STEPS // 2))
        batches.save(folder / "input.checkpoint")
        np.savez(folder / "model.npz", **model)
    print("Stopped and saved. A new process takes over.", flush=True)
    subprocess.run([sys.executable, __file__, folder], check=True)

    unbroken = new_model()
    train("Unbroken run", folder, unbroken, iter(training_batches(folder)), range(STEPS))
    resumed = dict(np.load(folder / "model.npz"))
    if not all(np.array_equal(resumed[layer], unbroken[layer]) for layer in unbroken):
        sys.exit("The resumed run differs from the unbroken one.")
    print("The resumed run ended with exactly the weights of the unbroken one.")


if __name__ == "__main__":
    if sys.argv[1:]:
        resume(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
