"""The methods for training on several ranks, and in PyTorch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headrace.core import arguments
from headrace.core.errors import InvalidArgumentError
from headrace.core.node import Node
from headrace.dataset.base import DatasetBase, wrap
from headrace.integrations.pytorch import TorchLoader
from headrace.ops.indexed import for_sharding
from headrace.ops.ranks import placement, steps
from headrace.ops.ranks.dealing import REMAINDERS, Distribute, DistributeFiles
from headrace.ops.ranks.mask import Mask
from headrace.runtime.ranks import find_ranks

if TYPE_CHECKING:
    from headrace.dataset import Dataset


def _ranks(num_replicas: Any, rank: Any) -> tuple[int, int]:
    """Fills in from the job whatever is None."""
    found = (find_ranks() if num_replicas is None or rank is None else None) or (1, 0)
    count = found[0] if num_replicas is None else num_replicas
    count = arguments.integer("num_replicas", count, 1, 2**31)
    if rank is None and count not in (1, found[0]):
        raise InvalidArgumentError(
            f"`num_replicas` is {count}, but the job has {found[0]}, so `rank` must be given too."
        )
    rank = arguments.integer("rank", found[1] % count if rank is None else rank)
    if not 0 <= rank < count:
        raise InvalidArgumentError(
            f"`rank` must be from 0 to {count - 1}, since `num_replicas` is {count}, not {rank}."
        )
    return count, rank


class RankMethods(DatasetBase):
    def __init__(self, plan: Node) -> None:
        super().__init__(plan)
        if plan.inputs:  # Spares the many sources that a `flat_map` makes.
            steps.refuse_unequal_counts(plan)

    def distribute(
        self,
        num_replicas: int | None = None,
        rank: int | None = None,
        remainder: str | None = None,
        multiple_of: int = 1,
        mask_key: str = "valid",
        by: str = "element",
        name: str | None = None,
    ) -> Dataset:
        """Keeps this rank's elements, one of each round. It goes before `batch`.

        The ranks come from torch.distributed, JAX or the launcher unless they are given. Each gets
        the same number of elements, a multiple of `multiple_of`. Where the input may not divide
        evenly, `remainder` says how: "drop", "pad" (repeats elements, and adds a mask that is
        false for them) or "uneven" (no promise). `by="file"` splits an endless reader's files.

        >>> letters = hr.Dataset.from_list([*"abc"])
        >>> [[(x, bool(real)) for x, real in letters.distribute(2, rank, "pad")] for rank in (0, 1)]
        [[('a', True), ('c', True)], [('b', True), ('c', False)]]
        """
        alone = num_replicas is None and rank is None and find_ranks() is None
        count, own = _ranks(num_replicas, rank)
        arguments.choice("remainder", remainder, (None, *REMAINDERS))
        multiple = arguments.integer("multiple_of", multiple_of, 1, 2**31)
        if not isinstance(mask_key, str):
            raise InvalidArgumentError(f"`mask_key` must be a string, not {mask_key!r}.")
        by_file = arguments.choice("by", by, ("element", "file")) == "file"
        if by_file and (remainder in ("drop", "pad") or multiple > 1):
            raise InvalidArgumentError(
                '`by="file"` cannot even out the counts, so it takes no `multiple_of`, and no '
                '`remainder` but "uneven". Use `by="element"`, or train on an endless dataset.'
            )

        def deal(source: Node) -> Node:
            stage = DistributeFiles if by_file else Distribute
            node = stage(source, count, own, remainder, multiple, presumed_alone=alone, name=name)
            if not by_file:
                steps.refuse_remainder(node)
            return node

        if by_file:
            return wrap(placement.before_readers(self._plan, deal, count))
        plan = placement.before_maps(for_sharding(self._plan), deal, in_order=remainder == "pad")
        return wrap(Mask(plan, mask_key) if remainder == "pad" else plan)

    def to_torch(self) -> TorchLoader:
        """A loader of tensors, to use in place of a `DataLoader`.

        >>> loader = hr.Dataset.range(5).batch(3).to_torch()
        >>> len(loader), list(loader)
        (2, [tensor([0, 1, 2]), tensor([3, 4])])
        """
        return TorchLoader(self._plan, wrap(self._plan).__len__)
