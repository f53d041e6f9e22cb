"""Each function of `hr.image` and `ImageFolderDataset`, on thumbnails and on large photographs."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from io import BytesIO
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.job import Job

_DISTINCT = 8
_SIZES = {"small": (48, 4096), "large": (1200, 32)}  # The width, and how many images.


@cache
def _pixels(width):
    from PIL import Image
    from sklearn.datasets import load_sample_image

    photo = Image.fromarray(load_sample_image("china.jpg"))
    boxes = [(9 * n, n, 540 + 9 * n, 405 + n) for n in range(_DISTINCT)]
    return [np.array(photo.resize((width, width * 3 // 4), box=box)) for box in boxes]


@cache
def _files(width, form):
    from PIL import Image

    def saved(pixels):
        Image.fromarray(pixels).save(file := BytesIO(), form, quality=90, compress_level=3)
        return file.getvalue()

    return list(map(saved, _pixels(width)))


def _headrace(task, side, count, items):
    import headrace as hr

    function = {
        "decode": hr.image.decode,
        "center": partial(hr.image.decode_center_crop, size=side),
        "resize": partial(hr.image.resize, size=side),
    }[task]
    numbers = hr.Dataset.range(count)
    return numbers.map(lambda n: function(items[n % _DISTINCT]), hr.AUTOTUNE).prefetch()


def _tf_data(task, side, count, items):
    import tensorflow as tf

    def resize(image):
        return tf.saturate_cast(tf.image.resize(image, [side, side], antialias=True), tf.uint8)

    def center(photo):
        height, width, _ = tf.unstack(tf.image.extract_jpeg_shape(photo))
        part = height * 7 // 8
        window = [(height - part) // 2, (width - part) // 2, part, part]
        return resize(tf.image.decode_and_crop_jpeg(photo, window, channels=3))

    function = {"decode": partial(tf.io.decode_image, channels=3), "center": center}.get(
        task, resize
    )
    items = np.stack(items) if task == "resize" else items
    images = tf.data.Dataset.from_tensor_slices(items).repeat().take(count)
    return images.map(function, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def _pillow(task, side, count, items, threads):
    from PIL import Image

    def function(item):
        if task == "resize":
            return np.array(Image.fromarray(item).resize((side, side), Image.BILINEAR))
        image = Image.open(BytesIO(item))
        if task == "center":
            image.draft("RGB", (2 * side, 2 * side))
            part = image.height * 7 / 8
            left, top = (image.width - part) / 2, (image.height - part) / 2
            image = image.resize((side, side), Image.BILINEAR, (left, top, left + part, top + part))
        return np.array(image)

    with ThreadPoolExecutor(2) as pool:
        yield from (pool.map if threads else map)(function, items * (count // _DISTINCT))


def _form(image):
    """Decoders round differently. The tests hold our pixels to Pillow's."""
    return str((tuple(image.shape), np.asarray(image).dtype))


def _job(task, form, size):
    width, count = _SIZES[size]
    arguments = task, min(224, width * 2 // 3), count
    contenders = {
        "headrace": partial(_headrace, *arguments),
        "tf.data": partial(_tf_data, *arguments),
        "pillow": partial(_pillow, *arguments, threads=size == "large"),
    }
    prepare = partial(_files, width, form) if form else partial(_pixels, width)
    name = "-".join(filter(None, ["image", task, form, size]))
    return Job(name, count, prepare, contenders, canonical=_form)


_FOLDER_FILES = 8192


def _fill_folder(root):
    for number in range(_FOLDER_FILES):
        folder = root / f"class-{number * 16 // _FOLDER_FILES:02}"
        folder.mkdir(exist_ok=True)
        (folder / f"{number:05}.jpg").write_bytes(_files(48, "jpeg")[number % _DISTINCT])


def _folder(root):
    import headrace as hr

    return hr.ImageFolderDataset(root).batch(64)


def _tf_folder(root):
    import tensorflow as tf

    paths, labels = _listed(root)
    pairs = tf.data.Dataset.from_tensor_slices((paths, labels))
    read = pairs.map(lambda path, label: (tf.io.read_file(path), label), tf.data.AUTOTUNE)
    return read.batch(64).as_numpy_iterator()


def _listed(root):
    classes = sorted(root.iterdir())
    pairs = [(str(path), n) for n, folder in enumerate(classes) for path in folder.iterdir()]
    paths, labels = zip(*sorted(pairs), strict=True)
    return list(paths), np.array(labels)


def _torch_folder(root):
    from torch.utils.data import DataLoader

    paths, labels = _listed(root)

    def read(indices):
        return np.array([Path(paths[n]).read_bytes() for n in indices], object), labels[indices]

    return DataLoader(range(len(paths)), batch_size=64, collate_fn=read)


JOBS = [
    *(
        _job(task, form, size)
        for task, form in [
            ("decode", "jpeg"),
            ("decode", "png"),
            ("center", "jpeg"),
            ("resize", ""),
        ]
        for size in _SIZES
    ),
    Job(
        "image-folder",
        _FOLDER_FILES,
        partial(data.folder, "image-folder", _fill_folder),
        {"headrace": _folder, "tf.data": _tf_folder, "torch": _torch_folder},
    ),
]
