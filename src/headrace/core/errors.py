"""The exceptions that Headrace raises itself."""


class Error(Exception):
    """The base of every error that Headrace raises itself.

    >>> issubclass(hr.DataLossError, hr.Error)
    True
    """


class InvalidArgumentError(Error, ValueError):
    """An argument, or an element's type, shape or value, is not what a stage needs.

    >>> hr.Dataset.range(5).batch(0)
    Traceback (most recent call last):
    headrace.core.errors.InvalidArgumentError: `batch_size` must be at least 1, not 0.
    """


class OutOfRangeError(InvalidArgumentError, IndexError):
    """An index lies outside a dataset.

    >>> hr.Dataset.range(5)[7]
    Traceback (most recent call last):
    headrace.core.errors.OutOfRangeError: ...
    """


class NotFoundError(InvalidArgumentError, FileNotFoundError):
    """A file does not exist, or a pattern matches none.

    >>> hr.TFRecordDataset(tmp_path / "*.tfrecord")
    Traceback (most recent call last):
    headrace.core.errors.NotFoundError: ...
    """


class DataLossError(Error):
    """Stored data is cut short or damaged.

    >>> _ = (tmp_path / "cut.tfrecord").write_bytes(b"abc")
    >>> list(hr.TFRecordDataset(tmp_path / "cut.tfrecord"))
    Traceback (most recent call last):
    headrace.core.errors.DataLossError: ...
    """


class FailedPreconditionError(Error):
    """The call is valid, but not for this plan, checkpoint or iterator as it stands.

    >>> hr.Dataset.range(5).filter(bool)[0]
    Traceback (most recent call last):
    headrace.core.errors.FailedPreconditionError: ...
    """


class Cancelled(BaseException):
    """Unwinds a thread whose stage was closed. Not an `Exception`, so no stage takes it in."""


def noted(error: Exception, stage: object, position: int, origin: str | None = None) -> Exception:
    """Notes on an exception where it happened. It keeps its type, unless it would end a loop."""
    if isinstance(error, StopIteration):
        cause, error = error, Error("A function raised StopIteration, which cannot end a dataset.")
        error.__cause__ = cause
    place = f"In stage {stage}, at element "
    # A function may raise one object again and again, whose notes must not pile up.
    notes = [note for note in getattr(error, "__notes__", ()) if not str(note).startswith(place)]
    source = f", which is {origin}" if origin else ""
    # Not `add_note`, which a frozen dataclass refuses.
    vars(error)["__notes__"] = [*notes, f"{place}{position}{source}."]
    return error
