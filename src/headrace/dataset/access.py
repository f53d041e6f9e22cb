"""The methods that reach elements by position."""

from headrace.dataset.base import DatasetBase


class AccessMethods(DatasetBase):
    pass
