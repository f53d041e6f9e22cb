"""Saves an iterator in an Orbax checkpoint, beside the model. Importing this imports Orbax."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

from headrace import checkpoint
from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.core.extras import require
from headrace.iterator import Iterator

_ocp = require("orbax.checkpoint", "jax", "Saving with Orbax")
_jax = require("jax", "jax", "Saving with Orbax")


class _Handler(_ocp.CheckpointHandler):  # type: ignore[misc, name-defined]
    def save(self, directory: Any, args: "IteratorState") -> None:
        checkpoint.write(args._state(), str(_own_file(directory)))

    def restore(self, directory: Any, args: "IteratorState") -> Iterator:
        args._restore(directory)
        return args.iterator


@_ocp.args.register_with_handler(_Handler, for_save=True, for_restore=True)
@dataclass
class IteratorState(_ocp.args.CheckpointArgs):  # type: ignore[misc, name-defined]
    """An item of a checkpoint, for `CheckpointManager` and for Orbax's `v1` functions.

    Saving takes the state at once, so the loop may go on while Orbax writes. Restoring moves
    `iterator` itself.

    >>> import orbax.checkpoint as ocp
    >>> first, second = iter(hr.Dataset.range(5)), iter(hr.Dataset.range(5))
    >>> _ = next(first)
    >>> with ocp.CheckpointManager(tmp_path) as manager:
    ...     _ = manager.save(1, args=ocp.args.Composite(data=IteratorState(first)))
    ...     manager.wait_until_finished()
    ...     _ = manager.restore(1, args=ocp.args.Composite(data=IteratorState(second)))
    >>> next(second)
    np.int64(1)
    """

    iterator: Iterator
    allow_pickle: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.iterator, Iterator):
            raise InvalidArgumentError(
                f"`iterator` must be what `iter(dataset)` gives, not {self.iterator!r:.80}."
            )

    async def save(self, directory: Any) -> Awaitable[None]:
        state = self._state()

        async def write() -> None:
            checkpoint.write(state, str(_own_file(await directory.await_creation())))

        return write()

    async def load(self, directory: Any) -> Awaitable[None]:
        async def read() -> None:
            self._restore(directory)

        return read()

    def _state(self) -> dict[str, Any]:
        return self.iterator.state_dict(allow_pickle=self.allow_pickle)

    def _restore(self, directory: Any) -> None:
        # Saved by another number of processes, the first one's state serves where the plan
        # allows that. Any other plan refuses it.
        for file in _own_file(directory), *directory.glob("process-0-of-*"):
            if file.exists():
                return self.iterator.restore(str(file), allow_pickle=self.allow_pickle)
        raise NotFoundError(f"{directory} holds no iterator's state.")


def _own_file(directory: Any) -> Any:
    return directory / f"process-{_jax.process_index()}-of-{_jax.process_count()}"
