"""JPEGs of 85 KB in TFRecords: a random resized crop to 224, a flip, and batches of 64."""

import io
import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.job import Job

_PHOTOS = 4096
_DISTINCT = 64  # Each shard draws its photos from this many.
_BYTES = 85_000
_SIZE = 224


def _photo(rng):
    """A part of one of scikit-learn's photographs, at the quality that comes nearest to 85 KB."""
    from PIL import Image
    from sklearn.datasets import load_sample_image

    pixels = load_sample_image(rng.choice(["china.jpg", "flower.jpg"]))
    left, top = rng.integers(80), rng.integers(20)
    image = Image.fromarray(pixels).resize((500, 375), box=(left, top, left + 540, top + 405))

    def saved(quality):
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return file.getvalue()

    return min(map(saved, range(85, 100)), key=lambda photo: abs(len(photo) - _BYTES))


def _shard(index):
    import headrace as hr

    rng = np.random.default_rng(index)
    photos = [_photo(rng) for _ in range(_DISTINCT)]
    for label in rng.integers(_DISTINCT, size=_PHOTOS // 4):
        yield hr.io.encode_example({"image": photos[label], "label": label})


def _examples(files):
    import headrace as hr

    features = {
        "image": hr.io.FixedLenFeature([], bytes),
        "label": hr.io.FixedLenFeature([], np.int64),
    }
    return hr.TFRecordDataset(files).parse_example(features)


def _crop(data, rng, antialias):
    from headrace import image

    crop = image.decode_random_resized_crop(data, _SIZE, rng, antialias=antialias)
    return image.random_flip(crop, rng)


def _headrace(files, antialias):
    import headrace as hr

    def augment(example, rng):
        return _crop(example["image"], rng, antialias), example["label"]

    crops = _examples(files).random_map(augment, seed=0, num_parallel_calls=hr.AUTOTUNE)
    return crops.batch(64).prefetch()


def _sketch(files, antialias):
    """The same reader and decoder, and a bare thread for each core that fills whole batches."""

    def fill(batch, rng):
        images = np.empty((len(batch["image"]), _SIZE, _SIZE, 3), np.uint8)
        for row, photo in enumerate(batch["image"]):
            images[row] = _crop(photo, rng, antialias)
        return images, batch["label"]

    cores, pending = os.cpu_count(), deque()
    with ThreadPoolExecutor(cores) as pool:
        for number, batch in enumerate(_examples(files).batch(64)):
            pending.append(pool.submit(fill, batch, np.random.default_rng(number)))
            if len(pending) > cores + 1:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _tf_data(files, antialias):
    """The usual ImageNet recipe, which decodes only the crop."""
    import tensorflow as tf

    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def augment(record):
        example = tf.io.parse_single_example(record, features)
        corner, extent, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(example["image"]),
            tf.zeros([0, 0, 4]),
            min_object_covered=0.0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1.0),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([corner[:2], extent[:2]], 0)
        crop = tf.image.decode_and_crop_jpeg(example["image"], window, channels=3)
        resized = tf.cast(tf.image.resize(crop, [_SIZE, _SIZE], antialias=antialias), tf.uint8)
        return tf.image.random_flip_left_right(resized), example["label"]

    examples = tf.data.TFRecordDataset(files).map(augment, tf.data.AUTOTUNE)
    return examples.batch(64).prefetch(tf.data.AUTOTUNE)


def _without_pixels(batch):
    """Each library draws its own crops. The tests hold our pixels to Pillow's."""
    images, labels = map(np.asarray, batch)
    return str((images.shape, images.dtype)), labels


def _job(name, antialias, target=None):
    contenders = {
        "headrace": partial(_headrace, antialias=antialias),
        "tf.data": partial(_tf_data, antialias=antialias),
        "sketch": partial(_sketch, antialias=antialias),
    }
    files = partial(data.tfrecords, "photos", _shard)
    return Job(name, _PHOTOS, files, contenders, target, canonical=_without_pixels)


JOBS = [_job("photos", antialias=False, target=1.1), _job("photos-antialiased", antialias=True)]
