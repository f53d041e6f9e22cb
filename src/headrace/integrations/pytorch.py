"""`to_torch`: a dataset as PyTorch's training loops expect a loader to be."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self
from weakref import WeakSet

from headrace.core import arguments
from headrace.core.errors import FailedPreconditionError, InvalidArgumentError
from headrace.core.extras import require
from headrace.core.node import Node, frozen
from headrace.integrations.lightning import ReturningIterator, is_fetching_ahead
from headrace.integrations.tensors import to_tensors
from headrace.ops.ranks.dealing import Distribute
from headrace.ops.ranks.epochs import is_in_doubt, set_epoch
from headrace.ops.ranks.placement import before_maps

# The slots of the memory that a loader shares with its copies in a DataLoader's workers.
_CALLS, _EPOCH, _USED_CALLS, _USED_EPOCH = range(4)

_IN_WORKERS = (
    "A loader that runs in a DataLoader's workers cannot be saved or restored from outside them. "
    'Use it without the DataLoader, and give the slow stages `executor="process"`.'
)


_loaders: WeakSet[TorchLoader] = WeakSet()


def _share_before_fork() -> None:
    for loader in list(_loaders):
        loader._shared.share_memory_()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_share_before_fork)


def _torch() -> Any:
    return require("torch", "torch", "`to_torch`")


@frozen
class _WorkerShare(Distribute):
    """A DataLoader asks its workers in turn, which puts the elements back in order."""

    shares_seeds = True


@dataclass
class _Run:
    """The loader's latest pass. One that has an epoch while `untouched` was loaded."""

    iterator: ReturningIterator | None = None
    epoch: int | None = None
    untouched: bool = True
    ended: bool = False
    process: int = field(default_factory=os.getpid)
    unused: list[Any] = field(default_factory=list)
    """The last element, if the consumer fetches ahead and so has yet to train on it."""


class TorchLoader:
    """Gives a dataset's elements as tensors, an epoch for each pass, and can resume within one.

    It counts as an `IterableDataset`. Inside a `DataLoader`, each worker gives its own elements.

    >>> loader = hr.Dataset.range(6).global_shuffle(seed=0).batch(2).to_torch()
    >>> loader.set_epoch(3)
    >>> batches = iter(loader)
    >>> first, state = next(batches), loader.state_dict()
    >>> rest = [batch.tolist() for batch in batches]
    >>> loader.load_state_dict(state)
    >>> loader.sampler.set_epoch(3)
    >>> [batch.tolist() for batch in loader] == rest
    True
    """

    batch_sampler = None  # Lightning expects one beside a `sampler`.

    def __init__(self, plan: Node, length: Callable[[], int]) -> None:
        torch = _torch()
        torch.utils.data.IterableDataset.register(TorchLoader)
        self._plan = plan
        self._length = length
        self._next_epoch = 0
        self._run = _Run()
        self._shared = torch.tensor([0, 0, -1, -1])  # Torch shares it when it is sent to a worker.
        _loaders.add(self)
        self._calls = 0  # Of `set_epoch`, as far as this copy has heard.

    def __len__(self) -> int:
        return self._length()

    def __iter__(self) -> _Tensors:
        if not (self._run.untouched and self._run.epoch is not None):
            self._run = _Run()
        elif self._run.process != os.getpid():
            raise FailedPreconditionError(_IN_WORKERS)
        return _Tensors(self._run, self._open)

    @property
    def sampler(self) -> Self:
        """Where Lightning and most training scripts look for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the next pass. A loaded state is kept if it is of that epoch."""
        epoch = arguments.integer("epoch", epoch, 0)
        run = self._run
        if run.epoch == epoch and (run.untouched or run.unused):  # It names a pass that is ready.
            return
        if run.untouched:
            run.iterator = run.epoch = None
        elif run.epoch != epoch or run.ended:
            self._run = _Run()
        self._next_epoch = epoch
        set_epoch(self._plan, epoch)
        self._calls += 1
        self._shared[_CALLS], self._shared[_EPOCH] = self._calls, epoch

    def state_dict(self, *, allow_pickle: bool = False) -> dict[str, Any]:
        """The state after the last element delivered. After a pass, that is the next's start."""
        if self._shared[_USED_CALLS] >= 0 and _torch().utils.data.get_worker_info() is None:
            raise FailedPreconditionError(_IN_WORKERS)
        run = self._run
        if run.iterator:
            state = run.iterator.state_before(run.unused, allow_pickle=allow_pickle)
            return {"epoch": run.epoch, "iterator": state}
        epoch = self._upcoming_epoch()
        with ReturningIterator(self._share(), epoch) as iterator:
            return {"epoch": epoch, "iterator": iterator.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any], *, allow_pickle: bool = False) -> None:
        """Makes the next pass go on from a saved state. If that is refused, nothing changes."""
        if not isinstance(state, Mapping) or state.keys() != {"epoch", "iterator"}:
            raise InvalidArgumentError(f"This is not a loader's state: {state!r:.80}")
        epoch = arguments.integer("epoch", state["epoch"], 0)
        iterator = ReturningIterator(self._share(), epoch)
        iterator.load_state_dict(state["iterator"], allow_pickle=allow_pickle)
        self._run, self._next_epoch = _Run(iterator, epoch), epoch + 1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_run": replace(self._run, iterator=None, unused=[])}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _loaders.add(self)

    def _upcoming_epoch(self) -> int:
        is_in_doubt(self._plan)  # Takes back a pass that was only a look.
        counts = (random.iterations for random in self._plan.random_stages)
        return max(counts, default=self._next_epoch)

    def _share(self) -> Node:
        """The plan of this process."""
        worker = _torch().utils.data.get_worker_info()
        if worker is None or worker.num_workers == 1:
            return self._plan
        return before_maps(
            self._plan, lambda plan: _WorkerShare(plan, worker.num_workers, worker.id, "uneven")
        )

    def _open(self) -> tuple[ReturningIterator, int]:
        if worker := _torch().utils.data.get_worker_info():
            epoch = self._epoch_in_worker(first=worker.id == 0)
            return ReturningIterator(self._share(), epoch), epoch
        epoch = self._upcoming_epoch()
        self._next_epoch, self._shared[_USED_CALLS] = epoch + 1, -1
        return ReturningIterator(self._plan, None), epoch

    def _epoch_in_worker(self, *, first: bool) -> int:
        """A worker cannot count passes, since it may last only one. So it must be told."""
        calls, epoch, *used = self._shared.tolist()
        if calls > self._calls:  # It is a persistent worker, with an old copy.
            self._calls = calls
            set_epoch(self._plan, epoch)
        epoch = self._upcoming_epoch()
        if first and used == [calls, epoch] and self._plan.random_stages:
            raise FailedPreconditionError(
                f"A second pass in a DataLoader's workers would repeat epoch {epoch}. Call the "
                "loader's `set_epoch(epoch)` before each pass, or use it without the DataLoader."
            )
        if first:
            self._shared[_USED_CALLS], self._shared[_USED_EPOCH] = calls, epoch
        return epoch


class _Tensors:
    """One pass. It opens at the first `next`, since Lightning sets the epoch only after `iter`."""

    def __init__(self, run: _Run, start: Callable[[], tuple[ReturningIterator, int]]) -> None:
        self._run = run
        self._start = start
        self._ahead = False
        self._torch = _torch()
        self._refusal: FailedPreconditionError | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        run = self._run
        if (iterator := run.iterator) is None:
            if run.ended:
                raise StopIteration
            iterator, _ = run.iterator, run.epoch = self._begin()
        if run.untouched:
            run.untouched, self._ahead = False, is_fetching_ahead()
        try:
            element = next(iterator)
        except StopIteration:
            # Its buffers are freed now, not by the next pass.
            run.ended, run.iterator, run.unused = True, None, []
            raise
        if self._ahead:
            run.unused = [element]
        return to_tensors(self._torch, element)

    def _begin(self) -> tuple[ReturningIterator, int]:
        """A refusal stands, or a worker that lingers would take the epoch of the next pass."""
        if self._refusal is None:
            try:
                return self._start()
            except FailedPreconditionError as refusal:
                self._refusal = refusal
        raise self._refusal
