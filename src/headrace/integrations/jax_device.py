"""Sends elements to a JAX device, or across the devices of a `Sharding`."""

from typing import Any

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.extras import require
from headrace.integrations.arrays import in_32_bits, map_arrays, narrowed, numbers_of
from headrace.ops.transfer import Device

_REMEDY = 'jax.config.update("jax_enable_x64", True)'


class JaxDevice(Device):
    def __init__(self, target: Any) -> None:
        self._jax = jax = require("jax", "jax", "`prefetch_to_device`")
        if isinstance(target, jax.Device):
            target = jax.sharding.SingleDeviceSharding(target)
        if not target.addressable_devices:
            raise InvalidArgumentError(f"`device` has no device of this process: {target}.")
        self._sharding = self._for_scalars = target
        if isinstance(target, jax.sharding.NamedSharding):
            self._for_scalars = target.update(spec=jax.sharding.PartitionSpec())

    def dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return dtype if self._jax.config.jax_enable_x64 else in_32_bits(dtype)

    def send(self, element: Any) -> Any:
        arrays = []

        def send_leaf(leaf: Any, path: str) -> Any:
            array = leaf if isinstance(leaf, self._jax.Array) else numbers_of(leaf)
            if array is None:
                return leaf
            arrays.append(self._put(array, path))
            return arrays[-1]

        placed = map_arrays(send_leaf, element)
        self._jax.block_until_ready(arrays)
        return placed

    def _put(self, array: Any, path: str) -> Any:
        if self.dtype(array.dtype) != array.dtype:
            array = narrowed(array, path, _REMEDY)
        sharding = self._sharding if array.ndim else self._for_scalars
        try:
            if sharding.is_fully_addressable:
                return self._jax.device_put(array, sharding)
            return self._jax.make_array_from_process_local_data(sharding, array)
        except ValueError as error:
            raise InvalidArgumentError(
                f"{path}, of shape {array.shape}, cannot be split as `device` asks. If it is a "
                f"short last batch, use `drop_remainder=True` or `pad_to_cardinality`. {error}"
            ) from error
