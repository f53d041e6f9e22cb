"""The methods that keep a dataset on disk."""

from headrace.dataset.base import DatasetBase


class StorageMethods(DatasetBase):
    pass
