"""The methods that keep a dataset on disk."""

from __future__ import annotations

import os

from headrace.core import arguments
from headrace.dataset.base import DatasetBase
from headrace.formats import files
from headrace.formats.streams import compression_type as checked_compression
from headrace.formats.tfrecord.export import Export
from headrace.iterator import Iterator
from headrace.ops.reduce import refuse_endless


class StorageMethods(DatasetBase):
    def to_tfrecord(
        self,
        path: str | os.PathLike[str],
        num_shards: int | None = None,
        compression_type: str | None = None,
        *,
        overwrite: bool = False,
    ) -> list[str]:
        """Writes bytes as they are and dicts as Examples, and returns the names of the files.

        Shards hold equal runs of elements, in order. No file appears until all are whole.

        >>> rows = hr.Dataset.from_tensor_slices({"label": [7, 8, 9]})
        >>> rows.to_tfrecord(tmp_path / "train.tfrecord", num_shards=2)
        ['.../train-00000-of-00002.tfrecord', '.../train-00001-of-00002.tfrecord']
        """
        shards = None if num_shards is None else arguments.integer("num_shards", num_shards, 1)
        compression = checked_compression(compression_type) or ""
        refuse_endless(self._plan, "write")
        export = Export(files.as_name(path), shards, arguments.flag("overwrite", overwrite))
        size = self._plan.size
        with Iterator(self._plan, None) as elements:
            return export.write(elements, None if size is None else int(size), compression)
