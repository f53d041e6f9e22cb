"""The methods that keep a dataset on disk."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.core.scope import Scope
from headrace.dataset.base import DatasetBase, wrap
from headrace.formats import files
from headrace.formats.compression import compression_type as checked_compression
from headrace.formats.remote.urls import revealed
from headrace.formats.stored.archive import FILE_NAME, Archive
from headrace.formats.tfrecord.export import Export
from headrace.iterator import Iterator
from headrace.ops import stored
from headrace.ops.cache import Cache, Store
from headrace.ops.disk_cache import DiskCache, DiskStore, Snapshot
from headrace.ops.reduce import refuse_endless
from headrace.optimize import open_rewritten

if TYPE_CHECKING:
    from headrace.dataset import Dataset


def _local_folder(name: str) -> Path | None:
    """None for a URL."""
    if not name:
        raise InvalidArgumentError("A dataset on disk needs a folder, but the path is empty.")
    path = files.local_path(name)
    if path is not None and os.path.isfile(path):
        raise InvalidArgumentError(f"{name} is a file, but a dataset on disk needs a folder.")
    return None if path is None else Path(path).absolute()


def _archive_in(name: str) -> str:
    if folder := _local_folder(name):
        return str(folder / FILE_NAME)
    path, mark, query = revealed(name).partition("?")
    return files.as_name(f"{path.removesuffix('/')}/{FILE_NAME}{mark}{query}")


def _compression(value: Any) -> str:
    """By default there is none, since it would slow random access down."""
    return "" if value in ("AUTO", "NONE") else checked_compression(value) or ""


def _refuse_shard_functions(*functions: Any) -> None:
    if any(function is not None for function in functions):
        raise InvalidArgumentError(
            "Leave out `shard_func` and `reader_func`: shards are cut by size and read in order. "
            "A loaded dataset has random access, so `shard` and `global_shuffle` do their work."
        )


class StorageMethods(DatasetBase):
    def cache(
        self,
        filename: str | os.PathLike[str] = "",
        name: str | None = None,
        *,
        version: str | None = None,
        allow_pickle: bool = False,
    ) -> Dataset:
        """Keeps the first complete pass, and gives copies of it from then on.

        It is kept in memory, or in the folder `filename`. There any process finds it, and it is
        replaced when the source files, the functions or the values that they use change. Given a
        `version`, that string stands for the functions and values.

        >>> noise = hr.Dataset.range(3).map(lambda x: np.random.random())
        >>> list(noise.cache(tmp_path)) == list(noise.cache(tmp_path))
        True
        """
        if filename != "":
            return self._on_disk(DiskCache, filename, None, version, allow_pickle, name)
        if version is not None:
            raise InvalidArgumentError("`version` is for a cache on disk, so give a `filename`.")
        return wrap(Cache(self._plan, Store(), name=name))

    def snapshot(
        self,
        path: str | os.PathLike[str],
        compression: str | None = "AUTO",
        reader_func: None = None,
        shard_func: None = None,
        name: str | None = None,
        *,
        version: str | None = None,
        allow_pickle: bool = False,
    ) -> Dataset:
        """As `cache(path)`, but it can compress, and keeps what earlier code and data gave.

        >>> list(hr.Dataset.from_list(["a", "b"]).map(str.upper).snapshot(tmp_path, "ZSTD"))
        ['A', 'B']
        """
        _refuse_shard_functions(reader_func, shard_func)
        return self._on_disk(Snapshot, path, compression, version, allow_pickle, name)

    def _on_disk(
        self,
        kind: type[DiskCache],
        path: Any,
        compression: Any,
        version: Any,
        allow_pickle: Any,
        name: str | None,
    ) -> Dataset:
        if not isinstance(version, str | None):
            raise InvalidArgumentError(f"`version` must be a string, not {version!r}.")
        refuse_endless(self._plan, kind.kind)
        folder, method = _local_folder(files.as_name(path)), _compression(compression)
        if folder is None:
            raise InvalidArgumentError(
                f"`{kind.kind}` needs a local or mounted folder. `save` and `load` take a URL."
            )
        pickles = arguments.flag("allow_pickle", allow_pickle)
        return wrap(kind(self._plan, DiskStore(), folder, method, version, pickles, name=name))

    def save(
        self,
        path: str | os.PathLike[str],
        compression: str | None = None,
        shard_func: None = None,
        *,
        allow_pickle: bool = False,
    ) -> None:
        """Writes the elements to a folder or URL. An earlier save there is replaced in one step.

        >>> hr.Dataset.from_list(["a", "b", "c"]).save(tmp_path)
        >>> list(hr.Dataset.load(tmp_path))
        ['a', 'b', 'c']
        """
        _refuse_shard_functions(shard_func)
        refuse_endless(self._plan, "save")
        pickles = arguments.flag("allow_pickle", allow_pickle)
        target, method = _archive_in(files.as_name(path)), _compression(compression)
        node = stored.Save(self._plan, target, method, pickles)
        with closing(open_rewritten(self._plan, Scope.start(self._plan, epoch=None))) as stage:
            stored.save(node, stage)

    @staticmethod
    def load(
        path: str | os.PathLike[str],
        element_spec: Any = None,
        compression: str | None = None,
        reader_func: None = None,
        name: str | None = None,
        *,
        allow_pickle: bool = False,
    ) -> Dataset:
        """What `save` wrote to a folder or URL, as a dataset with random access.

        `element_spec` is checked as by `ensure_spec`. The compression is recognized.

        >>> hr.Dataset.range(100).filter(lambda x: x % 2).save(tmp_path)
        >>> odd = hr.Dataset.load(tmp_path)
        >>> len(odd), odd[-1]
        (50, np.int64(99))
        """
        _refuse_shard_functions(reader_func)
        _compression(compression)
        folder, pickles = files.as_name(path), arguments.flag("allow_pickle", allow_pickle)
        try:
            archive = Archive(_archive_in(folder), pickles)
        except FileNotFoundError:
            raise NotFoundError(f"{folder} holds no dataset that `save` has completed.") from None
        loaded = wrap(stored.Load(archive, name=name))
        return loaded if element_spec is None else loaded.ensure_spec(element_spec)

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
