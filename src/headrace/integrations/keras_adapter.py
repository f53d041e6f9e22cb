"""Feeds `fit`, `evaluate` and `predict` of Keras 3. Importing this module imports Keras."""

import sys
from collections.abc import Iterator as PythonIterator
from itertools import islice
from typing import Any

import keras
from keras.src.trainers.data_adapters.generator_data_adapter import GeneratorDataAdapter
from keras.src.trainers.epoch_iterator import EpochIterator

from headrace.core.errors import InvalidArgumentError
from headrace.core.node import INFINITE, Node
from headrace.core.ownership import is_instance_of
from headrace.integrations.arrays import map_arrays, narrowed, numbers_of, unmasked
from headrace.iterator import Iterator
from headrace.ops.ranks.epochs import set_epoch

_LOOK = 2
"""The most batches that Keras reads to build a model, before it starts again."""

_DROPPED_ARGUMENTS = {
    "y": "Give batches of `(inputs, targets)`",
    "sample_weight": "Give batches of `(inputs, targets, weights)`",
    "class_weight": "With an array of `weights`, add `.map(lambda x, y: (x, y, weights[y]))`",
}

_REMEDY = 'keras.config.set_x64_mode("explicit_x64")'


class KerasAdapter(GeneratorDataAdapter):  # type: ignore[misc]
    """Keras's adapter of generators, with a length and with a new generator for each epoch.

    Keras's public `PyDataset` would not do: it asks for batches by index, and cannot end a stream.
    Keras tells an adapter nothing, so this one looks into the `EpochIterator` that calls it.
    """

    def __init__(self, plan: Node) -> None:
        self._plan = plan
        self._output_signature = None

    @property
    def num_batches(self) -> int | None:
        """Keras asks this first, with the arguments that it would otherwise drop in silence."""
        caller = sys._getframe(1)
        if caller.f_code is EpochIterator.__init__.__code__:
            for name, remedy in _DROPPED_ARGUMENTS.items():
                if caller.f_locals[name] is not None:
                    raise InvalidArgumentError(
                        f"Keras would ignore `{name}` for input from `to_keras`. {remedy}."
                    )
        size = self._plan.size
        return None if size is None or size == INFINITE else int(size)

    def on_epoch_begin(self) -> None:
        """Keras would cut every epoch to the length of the first, so it must forget that."""
        sys._getframe(1).f_locals["self"]._num_batches = self.num_batches

    def generator(self) -> PythonIterator[Any]:
        """One pass. A mere look is no epoch, so the order is the same for a model that is built."""
        plan, number = self._plan, 0
        epoch = max((stage.iterations for stage in plan.random_stages), default=0)
        with Iterator(plan, epoch) as batches:
            for number, batch in enumerate(batches, 1):
                if number == min(_LOOK + 1, plan.size or INFINITE):
                    set_epoch(plan, epoch + 1)
                yield map_arrays(_checked, batch)
        if number <= _LOOK:
            set_epoch(plan, epoch + 1)

    def get_tf_dataset(self) -> Any:
        if self._output_signature is None:
            self._first_batches = list(islice(self.generator(), _LOOK))
        return super().get_tf_dataset()


def _checked(leaf: Any, path: str) -> Any:
    """Makes the cast that Keras would make without looking at the values."""
    leaf = unmasked(leaf, path, "Keras")
    if keras.config.x64_mode() != "off":
        return leaf
    if is_instance_of(leaf, "scipy.sparse", "sparray"):
        leaf.data = narrowed(leaf.data, path, _REMEDY)
    array = numbers_of(leaf)
    return leaf if array is None else narrowed(array, path, _REMEDY)
