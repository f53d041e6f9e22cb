"""Tells which framework a device belongs to."""

from typing import Any

from headrace.core.errors import InvalidArgumentError
from headrace.core.ownership import is_instance_of
from headrace.integrations.jax_device import JaxDevice
from headrace.integrations.torch_device import torch_device
from headrace.ops.transfer import Device


def device_for(target: Any) -> Device:
    if isinstance(target, str) or is_instance_of(target, "torch", "device"):
        return torch_device(target)
    if is_instance_of(target, "jax", "Device") or is_instance_of(
        target, "jax.sharding", "Sharding"
    ):
        return JaxDevice(target)
    raise InvalidArgumentError(
        '`device` must be a torch device or its name, such as "cuda:0", a JAX device, or a JAX '
        f"Sharding, not {target!r}."
    )
