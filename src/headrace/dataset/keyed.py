"""The methods that gather elements into windows or by key."""

from headrace.dataset.base import DatasetBase


class KeyedMethods(DatasetBase):
    pass
