"""What a stage inherits from the stages downstream of it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from headrace.core.chunks import Failure
from headrace.core.node import Node
from headrace.core.recorder import Recorder
from headrace.core.run import Run
from headrace.core.seeds import Draw, Key, Randomness


class Scope(NamedTuple):
    draws: Mapping[Randomness, Draw]
    """The seed and the iteration count of each random stage of the plan."""

    run: Run

    passes: tuple[int, ...] = ()
    """The pass of each enclosing repeat, outermost first."""

    lineage: tuple[int, ...] = ()
    """The position of each enclosing interleave's input element, outermost first."""

    interleave_depth: int = 0
    """The number of parallel interleaves between the output and the stage."""

    shard: Node | None = None
    """A stage downstream that needs every process to draw the same order."""

    dealt: bool = False
    """Whether a stage downstream deals the elements out among processes, by their position."""

    recorders: tuple[Recorder, ...] = ()
    """One for each aggregator downstream."""

    on_ignored: Callable[[Failure], None] | None = None
    """Tells the nearest endless repeat downstream of each failure that a stage drops."""

    find_seat: Callable[[], Any] | None = None
    """Gives the `Seat` for code that must stay on one thread, if other threads will call it."""

    @staticmethod
    def start(plan: Node, epoch: int | None) -> "Scope":
        """The scope of a new iteration, which each random stage counts unless `epoch` pins it."""
        draws = {stage: stage.draw(epoch) for stage in plan.random_stages}
        return Scope(draws, Run(plan.merged_options()))

    def key(self, stage: Randomness, purpose: str, *, every_epoch: bool = True) -> Key:
        """The stage's random stream. It depends on seed and epoch, not on the place in the plan."""
        seed, iteration = self.draws[stage]
        return Key.of(purpose, seed, (iteration, *self.passes) if every_epoch else (0,))

    def keeps_order(self, deterministic: bool | None) -> bool:
        """Whether a parallel stage with this argument must deliver in order."""
        wanted = self.run.options.deterministic if deterministic is None else deterministic
        return self.dealt or wanted is not False

    def for_pass(self, number: int) -> "Scope":
        return self._replace(passes=(*self.passes, number))

    def for_inner(self, plan: Node, maker: Randomness, position: int) -> "Scope":
        """The scope of a plan that a user's function made from the element at `position`.

        The plan is made anew in each epoch and by each restore, so it can remember neither a
        count nor a drawn seed. Both come from the stage that called the function.
        """
        seed, iteration = self.draws[maker]
        draws = {
            stage: Draw(
                Key.of(seed, position, ordinal).low if stage.given_seed is None else stage.seed,
                iteration,
            )
            for ordinal, stage in enumerate(plan.random_stages)
        }
        return self._replace(draws=draws, lineage=(*self.lineage, position))
