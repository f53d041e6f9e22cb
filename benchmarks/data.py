"""Makes the jobs' input files once, in the system's folder for temporary files."""

import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

ROOT = Path(tempfile.gettempdir()) / "headrace-benchmarks"


def folder(name: str, fill: Callable[[Path], None]) -> Path:
    path = ROOT / name
    if not path.exists():
        partial = ROOT / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        fill(partial)
        partial.rename(path)
    return path


def tfrecords(
    name: str, shard: Callable[[int], Iterable[bytes]], shards: int = 4, compression: str = ""
) -> list[str]:
    """`shard(index)` gives the records of one file."""

    def fill(path: Path) -> None:
        import headrace as hr

        for index in range(shards):
            with hr.io.TFRecordWriter(path / f"{index:05}.tfrecord", compression) as writer:
                for record in shard(index):
                    writer.write(record)

    return sorted(map(str, folder(name, fill).iterdir()))
