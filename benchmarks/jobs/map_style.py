"""Map-style datasets as people write them, through `to_torch()` and through a DataLoader."""

import io
import random
import string
from collections.abc import Mapping
from functools import partial
from operator import getitem

import numpy as np

from benchmarks.data import folder
from benchmarks.job import Job
from benchmarks.jobs.indexable import data_loader, headrace


class Made:
    """Makes each sample with `make(data, index)`."""

    def __init__(self, make, data, length):
        self.make, self.data, self.length = make, data, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(self.data, index)


def _floats(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def _texts(count):
    rng = random.Random(0)
    return ["".join(rng.choices(string.ascii_letters, k=rng.randint(5, 200))) for _ in range(count)]


def _record(rows, index):
    return {"x": rows[index % len(rows)], "label": index % 10, "weight": 0.5}


def _nested(rows, index):
    row = rows[index % len(rows)]
    return {"views": (row * 2, row + 1), "meta": {"id": index, "name": f"sample {index}"}}


def _tokens(ids, index):
    return ids[: 1 + index * 37 % len(ids)] + index


def _picture(files, index):
    from PIL import Image

    return Image.open(io.BytesIO(files[index % len(files)])).convert("RGB"), index % 10


def _picture_tensor(files, index):
    """What torchvision's `ToTensor` does."""
    import torch

    image, label = _picture(files, index)
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float().div(255), label


def _window(mapped, index):
    import torch

    start = index * 7919 % (len(mapped) - 1025)
    ids = torch.from_numpy(mapped[start : start + 1025].astype(np.int64))
    return ids[:-1], ids[1:]


def _pad(rows):
    import torch

    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)


def _stack_pictures(samples):
    import torch

    images, labels = zip(*samples, strict=True)
    return torch.from_numpy(np.stack(images)), torch.tensor(labels)


def records(width, count):
    return Made(_record, _floats(min(count, 256), width), count)


def nested(width, count):
    return Made(_nested, _floats(min(count, 256), width), count)


def strings(count):
    return list(zip(_texts(count), range(count), strict=True))


def tensors(width, count):
    import torch

    return torch.utils.data.TensorDataset(
        torch.from_numpy(_floats(count, width)), torch.arange(count)
    )


def views(width, count):
    """The same rows, through a `__getitem__` of the user's."""
    return Made(getitem, tensors(width, count), count)


def tokens(longest, count):
    import torch

    return Made(_tokens, torch.arange(longest), count)


def pictures(make, side, count):
    from PIL import Image

    files = []
    for pixels in _floats(16, 8, 8, 3):
        image = Image.fromarray((pixels * 255).astype(np.uint8)).resize((side, side))
        image.save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    return Made(make, files, count)


def hugging_face(form, count):
    import datasets

    columns = {"text": _texts(count), "label": range(count), "x": _floats(count, 32).tolist()}
    table = datasets.Dataset.from_dict(columns)
    return table.with_format(form) if form else table.remove_columns("x")


def shuffled_hugging_face(count):
    import torch

    order = np.random.default_rng(0).permutation(count).tolist()
    return torch.utils.data.Subset(hugging_face(None, count), order)


def windows(count):
    ids = np.arange(5_000_000).astype(np.uint16)
    file = folder("token-ids", lambda path: ids.tofile(path / "ids")) / "ids"
    return Made(_window, np.memmap(file, np.uint16, "r"), count)


def _text_as_lists(batch):
    """A DataLoader leaves text in lists, where we give arrays of objects."""
    if isinstance(batch, Mapping):
        return {key: _text_as_lists(value) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        return list(map(_text_as_lists, batch))
    return batch.tolist() if getattr(batch, "dtype", None) == np.dtype(object) else batch


_DATASETS = {
    "records-small": (partial(records, 16), 40_000, {}),
    "records-large": (partial(records, 40_000), 2_048, {}),
    "nested-small": (partial(nested, 16), 20_000, {}),
    "nested-large": (partial(nested, 40_000), 1_024, {}),
    "strings": (strings, 60_000, {}),
    "tensors-small": (partial(tensors, 16), 20_000, {}),
    "tensors-large": (partial(tensors, 20_000), 2_048, {}),
    "views-small": (partial(views, 16), 20_000, {}),
    "views-large": (partial(views, 20_000), 2_048, {}),
    "collate-tokens": (partial(tokens, 256), 12_000, {"collate_fn": _pad}),
    "collate-pictures": (partial(pictures, _picture, 224), 512, {"collate_fn": _stack_pictures}),
    "pictures-small": (partial(pictures, _picture_tensor, 32), 2_048, {}),
    "pictures-large": (partial(pictures, _picture_tensor, 224), 512, {}),
    "hugging-face": (partial(hugging_face, None), 20_000, {}),
    "hugging-face-tensors": (partial(hugging_face, "torch"), 6_000, {}),
    "hugging-face-subset": (shuffled_hugging_face, 20_000, {}),
    "memmap": (windows, 10_000, {}),
    "unbatched-small": (partial(records, 16), 1_500, {"batch_size": None}),
    "unbatched-tensors": (partial(tensors, 16), 600, {"batch_size": None}),
    "unbatched-large": (partial(nested, 150_000), 256, {"batch_size": None}),
}

JOBS = [
    Job(
        f"torch-{name}-{workers}",
        count,
        partial(prepare, count),
        {
            "headrace": partial(headrace, workers=workers, **options),
            "DataLoader": partial(data_loader, workers=workers, **options),
        },
        target=1,
        canonical=_text_as_lists,
    )
    for name, (prepare, count, options) in _DATASETS.items()
    for workers in (0, 2)
]
