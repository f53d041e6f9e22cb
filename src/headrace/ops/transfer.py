"""`prefetch_to_device`: a prefetch whose buffer is on a device.

A buffered element keeps its original on the host, and a checkpoint saves that. So saving reads
nothing back from the device, and the state restores onto any device, or none.
"""

from typing import Any

import numpy as np

from headrace.core.chunks import Chunk, Rows
from headrace.core.codec import Encoder, Saveable
from headrace.core.cursor import Cursor
from headrace.core.node import Observe, OneToOne, frozen
from headrace.core.sizing import nbytes
from headrace.core.spec import Spec
from headrace.core.stage import Context, Positions
from headrace.core.structure import map_leaves
from headrace.ops.positional import PositionalCursor
from headrace.ops.prefetch import Prefetch, PrefetchCursor


class Device:
    """Where elements go. `integrations` has one for each framework."""

    def current(self) -> "Device":
        """The device for a run that this thread starts, since "cuda" depends on the thread."""
        return self

    def dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """What a dtype becomes on the device."""
        return dtype

    def send(self, element: Any) -> Any:
        """Returns the element on the device, once all of it is there."""
        raise NotImplementedError

    def hand_over(self, placed: Any) -> Any:
        """Readies what `send` returned for use on the calling thread."""
        return placed


class _Sent(Saveable):
    __slots__ = ("nbytes", "original", "placed")

    def __init__(self, original: Any, placed: Any) -> None:
        self.original = original
        self.placed = placed
        self.nbytes = nbytes(original)

    def save(self, encoder: Encoder) -> Any:
        return encoder.encode(self.original)


@frozen
class _Transfer(OneToOne):
    """The part of the stage that runs ahead."""

    kind = "prefetch_to_device"
    transparent = True
    internal = True

    device: Device

    @property
    def silent(self) -> bool:
        """Running ahead would take more of the device's memory than was asked for."""
        return False

    def open(self, context: Context) -> "_TransferCursor":
        return _TransferCursor(self, context)


class _TransferCursor(PositionalCursor[_Transfer]):
    def changed(self, element: Any, position: int) -> _Sent:
        return _Sent(element, self.node.device.send(element))


@frozen
class PrefetchToDevice(Prefetch):
    kind = "prefetch_to_device"

    device: Device

    def spec(self, observe: Observe) -> Any:
        def on_device(spec: Spec) -> Spec:
            if isinstance(spec.dtype, type):
                return spec
            return Spec(spec.shape, self.device.dtype(spec.dtype), observed=spec.observed)

        return map_leaves(on_device, self.input.spec(observe))

    def open(self, context: Context) -> "_DeviceCursor":
        return _DeviceCursor(self, context)


class _DeviceCursor(PrefetchCursor):
    def __init__(self, node: PrefetchToDevice, context: Context) -> None:
        self._device = node.device.current()
        transfer = _Transfer(node.input, self._device, name=node.name, site=node.site)
        super().__init__(node.changed(input=transfer), context)

    def pull(self, count: int) -> Chunk:
        return self._handed_over(super().pull(count))

    def gather(self, positions: Positions) -> Chunk:
        return self._handed_over(super().gather(positions))

    def get(self, position: int) -> Any:
        return Cursor.get(self, position)  # A prefetch's shortcut would skip the hand-over.

    def _handed_over(self, chunk: Chunk) -> Chunk:
        placed = [self._device.hand_over(sent.placed) for sent in chunk.good.rows()]
        return chunk.refill(Rows(placed))
