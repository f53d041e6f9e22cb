"""Writes a run of elements as a set of TFRecord files, which appear only once all are whole."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from headrace.core.errors import FailedPreconditionError, InvalidArgumentError, noted
from headrace.core.structure import describe
from headrace.formats import files
from headrace.formats.example.messages import encode_example
from headrace.formats.publishing import publish
from headrace.formats.staging import Staging
from headrace.formats.tfrecord.writing import TFRecordWriter


class Export:
    """The files to write. Making one checks that nothing is in their way."""

    def __init__(self, name: str, shards: int | None, overwrite: bool) -> None:
        self._system, path = files.locate(name)
        self._local = files.is_local(name)
        self._overwrite = overwrite
        self._folder, _, base = path.rpartition("/")
        if name.endswith("/") or (shards is None and self._system.isdir(path)):
            raise InvalidArgumentError(f"{name} is a folder. Name a file in it.")
        self._paths = [path] if shards is None else self._shard_paths(base, shards)
        names = (
            self._paths
            if self._local
            else (files.beside(name, self._system, path, p) for p in self._paths)
        )
        self.names = list(names)
        self._refuse_existing()

    def _shard_paths(self, base: str, count: int) -> list[str]:
        cut = base.find(".", 1) if "." in base[1:] else len(base)
        stem, suffix = f"{self._folder}/{base[:cut]}", base[cut:]
        paths = [f"{stem}-{index:05}-of-{count:05}{suffix}" for index in range(count)]
        any_shard = re.compile(rf"{re.escape(stem)}-\d+-of-\d+{re.escape(suffix)}")
        if other := next(filter(any_shard.fullmatch, self._neighbours() - set(paths)), None):
            raise FailedPreconditionError(
                f"{other} is from another number of shards, and a glob would mix it with the new "
                "ones. Remove those files, or choose another name."
            )
        return paths

    def _neighbours(self) -> set[str]:
        with suppress(FileNotFoundError):
            return set(self._system.ls(self._folder or "/", detail=False))
        return set()

    def _refuse_existing(self) -> None:
        if not self._overwrite and (found := next(filter(self._system.exists, self._paths), None)):
            raise FailedPreconditionError(f"{found} exists. Pass `overwrite=True` to replace it.")

    @contextmanager
    def staged(self) -> Iterator[list[Path]]:
        """Gives a local path to fill for each file, and publishes them unless the block fails."""
        parent = Path(self._folder or "/" if self._local else tempfile.gettempdir())
        with closing(Staging(parent)) as staging:
            yield (staged := [staging.folder / str(index) for index in range(len(self._paths))])
            self._refuse_existing()  # Writing may have taken hours.
            publish(staged, self.names)

    def write(self, elements: Iterable[Any], size: int | None, compression: str) -> list[str]:
        """Gives each file an equal run of the elements, and returns the names."""
        count, records = len(self._paths), _records(elements)
        with self.staged() as staged, ExitStack() as stack:
            if size is None and count > 1:
                spool = stack.enter_context(tempfile.TemporaryFile(dir=staged[0].parent))
                size, records = _counted(records, spool)
            each, extra = divmod(size or 0, count)
            for index, path in enumerate(staged):
                share = None if index == count - 1 else each + (index < extra)
                with TFRecordWriter(path, compression) as writer:
                    for record in islice(records, share):
                        writer.write(record)
        return self.names


def _records(elements: Iterable[Any]) -> Iterator[bytes]:
    for position, element in enumerate(elements):
        if type(element) is bytes:
            yield element
            continue
        try:
            if not isinstance(element, bytes | bytearray | Mapping):
                raise InvalidArgumentError(
                    f"A record is made from bytes or a dict of features, not {describe(element)}."
                )
            yield encode_example(element) if isinstance(element, Mapping) else bytes(element)
        except InvalidArgumentError as error:
            raise noted(error, "to_tfrecord", position) from None


def _counted(records: Iterator[bytes], spool: Any) -> tuple[int, Iterator[bytes]]:
    """Counts the records by way of a file, so that the pipeline runs only once."""
    count = 0
    for record in records:
        spool.writelines([len(record).to_bytes(8), record])
        count += 1
    spool.seek(0)
    return count, (spool.read(int.from_bytes(spool.read(8))) for _ in range(count))
