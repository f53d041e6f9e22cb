"""Writes TensorBoard event files."""

import os
import socket
import time
import uuid
from typing import Any, Self

from headrace.core import arguments
from headrace.formats.files import as_name, locate
from headrace.formats.tfrecord.writing import TFRecordWriter
from headrace.stats.summary import encode_event
from headrace.stats.views import Viewable, viewable


class EventWriter:
    """Writes aggregators and profiles to a new event file in `logdir`, for TensorBoard.

    >>> aggregator = hr.StatsAggregator()
    >>> timed = hr.Dataset.range(3).apply(hr.latency_stats("read"))
    >>> events = EventWriter(tmp_path / "logs")
    >>> for step, _ in enumerate(timed.apply(hr.set_stats_aggregator(aggregator))):
    ...     events.write(aggregator, step)
    >>> events.close()
    """

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        folder = as_name(logdir)
        filesystem, path = locate(folder)
        filesystem.makedirs(path, exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        name = f"events.out.tfevents.{time.time():.0f}.{socket.gethostname()}.{uuid.uuid4().hex}"
        self.path = f"{folder.rstrip('/')}/{name}"
        self._records = TFRecordWriter(self.path)
        self._append(file_version="brain.Event:2")

    def write(self, statistics: Viewable, step: int) -> None:
        """Adds an aggregator or a profile as it stands, and flushes the file."""
        step = arguments.integer("step", step, 0, 2**63 - 1)
        self._append(step=step, summary=viewable(statistics).get_summary())

    def close(self) -> None:
        """Closes the file, as the end of a `with` does."""
        self._records.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _append(self, **fields: Any) -> None:
        self._records.write(encode_event(wall_time=time.time(), **fields))
        self._records.flush()
