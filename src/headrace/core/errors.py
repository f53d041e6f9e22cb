"""The exceptions that Headrace raises itself."""


class Error(Exception):
    """The base of every error that Headrace raises itself."""


class InvalidArgumentError(Error, ValueError):
    """An argument, or an element's type, shape or value, is not what a stage needs."""


class OutOfRangeError(InvalidArgumentError, IndexError):
    """An index lies outside a dataset."""


class NotFoundError(InvalidArgumentError, FileNotFoundError):
    """A file does not exist, or a pattern matches none."""


class DataLossError(Error):
    """Stored data is cut short or damaged."""


class FailedPreconditionError(Error):
    """The call is valid, but not for this plan, checkpoint or iterator as it stands."""


class Cancelled(BaseException):
    """Unwinds a thread whose stage was closed. Not an `Exception`, so no stage takes it in."""


def noted(error: Exception, stage: object, position: int, origin: str | None = None) -> Exception:
    """Notes on an exception where it happened. It keeps its type, unless it would end a loop."""
    if isinstance(error, StopIteration):
        cause, error = error, Error("A function raised StopIteration, which cannot end a dataset.")
        error.__cause__ = cause
    source = f", which is {origin}" if origin else ""
    error.add_note(f"In stage {stage}, at element {position}{source}.")
    return error
