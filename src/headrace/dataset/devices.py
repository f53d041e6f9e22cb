"""The methods that hand elements to a device, to Keras or to TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headrace.core import arguments
from headrace.core.arguments import AUTOTUNE
from headrace.core.extras import require
from headrace.dataset.base import DatasetBase, wrap
from headrace.integrations.devices import device_for
from headrace.integrations.tf_dataset import tf_dataset
from headrace.ops.transfer import PrefetchToDevice

if TYPE_CHECKING:
    from headrace.dataset import Dataset


class DeviceMethods(DatasetBase):
    def prefetch_to_device(
        self, device: Any, buffer_size: int | None = None, name: str | None = None
    ) -> Dataset:
        """As `prefetch`, with the buffer on a device. Make it the last stage.

        A torch device or its name gives tensors, and a JAX device or `Sharding` gives JAX arrays.
        Text and other objects stay as they are.

        >>> next(iter(hr.Dataset.range(4).batch(2).prefetch_to_device("cpu")))
        tensor([0, 1])
        """
        size = arguments.tunable("buffer_size", AUTOTUNE if buffer_size is None else buffer_size, 0)
        return wrap(PrefetchToDevice(self._plan, size, device_for(device), name=name))

    def to_keras(self) -> Any:
        """The batches as input for `fit`, `evaluate` and `predict` of Keras 3, on any back end.

        Each is `(inputs, targets)` or `(inputs, targets, weights)`, or only inputs for `predict`.

        >>> hr.Dataset.from_tensor_slices(([0.0, 1.0], [1.0, 3.0])).batch(1).to_keras().num_batches
        2
        """
        require("keras", "keras", "`to_keras`")
        from headrace.integrations.keras_adapter import KerasAdapter

        return KerasAdapter(self._plan)

    def to_tensorflow(self) -> Any:
        """A `tf.data.Dataset` that runs an epoch of this one each time that it is iterated.

        >>> hr.Dataset.range(4).batch(2, drop_remainder=True).to_tensorflow().element_spec
        TensorSpec(shape=(2,), dtype=tf.int64, name=None)
        """
        return tf_dataset(self._plan)
