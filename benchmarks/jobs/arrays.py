"""Small images in memory: shuffle, normalize each, batch and prefetch."""

import numpy as np

from benchmarks.job import Job

COUNT = 60_000


def images():
    rng = np.random.default_rng(0)
    return rng.integers(256, size=(COUNT, 28, 28), dtype=np.uint8), rng.integers(10, size=COUNT)


def normalize(image, label):
    return image.astype(np.float32) / 256 - 0.5, label


def headrace(arrays, rewrites=True):
    import headrace as hr

    shuffled = hr.Dataset.from_tensor_slices(arrays).shuffle(10_000, seed=0)
    batches = shuffled.map(normalize, hr.AUTOTUNE).batch(128).prefetch()
    return batches.with_options(hr.Options(rewrites=rewrites))


class _Images:
    def __init__(self, arrays):
        self.images, self.labels = arrays

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return normalize(self.images[index], self.labels[index])


def data_loader(arrays, workers):
    from torch.utils.data import DataLoader

    context = "fork" if workers else None
    return DataLoader(
        _Images(arrays), 128, shuffle=True, num_workers=workers, multiprocessing_context=context
    )


def tf_batched_by_hand(arrays):
    import tensorflow as tf

    batches = tf.data.Dataset.from_tensor_slices(arrays).shuffle(10_000, seed=0).batch(128)
    scaled = batches.map(lambda x, y: (tf.cast(x, tf.float32) / 256 - 0.5, y), tf.data.AUTOTUNE)
    return scaled.prefetch(tf.data.AUTOTUNE)


def sketch(arrays):
    order = np.random.default_rng(0).permutation(COUNT)
    for start in range(0, COUNT, 128):
        picked = (array[order[start : start + 128]] for array in arrays)
        yield tuple(map(np.array, zip(*map(normalize, *picked), strict=True)))


JOBS = [
    Job(
        "arrays",
        COUNT,
        images,
        {"headrace": headrace, "tf.data, batched by hand": tf_batched_by_hand},
        target=4,
        shuffled=True,
    ),
    Job(
        "arrays-per-element",
        COUNT,
        images,
        {
            "headrace, no rewrites": lambda arrays: headrace(arrays, rewrites=False),
            "DataLoader, no workers": lambda arrays: data_loader(arrays, 0),
            "DataLoader, 2 workers": lambda arrays: data_loader(arrays, 2),
            "sketch": sketch,
        },
        target=1.3,
        shuffled=True,
    ),
]
