"""The methods that carry something from each element to the next, or check what passes."""

from headrace.dataset.base import DatasetBase


class StreamMethods(DatasetBase):
    pass
