"""The reader of folders of images."""

from typing import Any

import numpy as np

from headrace.core import arguments
from headrace.dataset import Dataset
from headrace.formats import files
from headrace.formats.images.folder import Folder
from headrace.ops.image_folder import FolderIndices, ImageFolder
from headrace.ops.item_sources import Items


class ImageFolderDataset(Dataset):
    """The images under a path or URL that has a subfolder for each class, as `(data, label)`.

    `data` is the file's bytes, for a function of `hr.image` to decode. `label` is the subfolder's
    place in `classes`, which is sorted. The dataset has random access, in the order of the paths.
    `num_parallel_reads` files are read at once, which does not change the order.

    >>> for name in "dog", "cat":
    ...     (tmp_path / name).mkdir()
    ...     _ = (tmp_path / name / "1.pgm").write_bytes(b"P5 2 1 255 ab")
    >>> pets = ImageFolderDataset(tmp_path)
    >>> pets.classes
    ['cat', 'dog']
    >>> pets.map(lambda data, label: (hr.image.decode(data).shape, label))[-1]
    ((1, 2, 3), np.int64(1))
    """

    classes: list[str]

    def __init__(
        self, root: Any, num_parallel_reads: int | None = None, name: str | None = None
    ) -> None:
        parallelism = arguments.parallelism(num_parallel_reads, "num_parallel_reads")
        folder = Folder(files.as_name(root))
        indices = FolderIndices(0, len(folder), 1, np.dtype(np.int64))
        super().__init__(ImageFolder(indices, parallelism, True, Items(folder), name=name))
        self.classes = folder.classes
