"""What `window` and `sliding_batch` share: finding the windows in a stream."""

from headrace.core.chunks import EMPTY, Chunk, concat
from headrace.core.lazy import cached_property
from headrace.core.stage import Stage


class Sliding:
    """For a node whose windows start every `shift` elements, and have members `stride` apart."""

    shift: int
    stride: int

    @property
    def members(self) -> int:
        raise NotImplementedError

    @cached_property
    def span(self) -> int:
        """How many consecutive elements a full window reaches over."""
        return (self.members - 1) * self.stride + 1

    def windows_in(self, count: int, least: int) -> int:
        """How many windows start in `count` elements with at least `least` of them to go."""
        return max((count - least) // self.shift + 1, 0)


class Slider:
    """For the cursor of such a node. Windows close over the gap that a failure leaves."""

    input: Stage
    _recent = EMPTY  # The good elements from the start of the next window on.
    _gap = 0  # How many elements to pass over before the next window starts.

    def _fetch(self, node: Sliding, count: int) -> Chunk:
        """The input for `count` more windows, or for fewer if that is too much at once."""
        lacking = node.span - self._recent.length
        wanted = self._gap + lacking + (count - 1) * node.shift
        return self.input.fill(min(wanted, max(lacking, self.input.meter.request_limit))).settled()

    def _slide(self, node: Sliding, run: Chunk) -> tuple[Chunk, range]:
        """Takes in good elements. Gives all those at hand, and where full windows start in them."""
        passed = min(self._gap, run.length)
        self._gap -= passed
        elements = concat([self._recent, run.slice(passed, run.length) if passed else run])
        end = node.windows_in(elements.length, node.span) * node.shift
        self._move_to(elements, end)
        return elements, range(0, end, node.shift)

    def _move_to(self, elements: Chunk, index: int) -> None:
        self._recent = elements.slice(index, elements.length) if index < elements.length else EMPTY
        self._gap += max(index - elements.length, 0)
