"""The bases of the stages that draw which elements come out, or when."""

from typing import Any, ClassVar

from headrace.core.node import Node, frozen
from headrace.core.scope import Scope
from headrace.core.seeds import Key, Randomness


@frozen
class RandomChoice(Node):
    """A stage that draws which elements come out, so that processes agree only with a seed."""

    seeds: Randomness

    @property
    def randomness(self) -> Randomness:
        return self.seeds

    @property
    def unseeded_order(self) -> bool:
        return self.seeds.given_seed is None


@frozen
class RandomOrder(RandomChoice):
    """A stage that draws which elements come when. With `reshuffle`, it does so in each epoch."""

    reshuffle_argument: ClassVar[str] = "reshuffle_each_iteration"

    reshuffle: bool

    def arguments(self) -> dict[str, Any]:
        return {"seed": self.seeds.given_seed, self.reshuffle_argument: self.reshuffle}

    def key(self, scope: Scope) -> Key:
        return scope.key(self.seeds, self.kind, every_epoch=self.reshuffle)
