"""The methods for training on several ranks, and in PyTorch."""

from headrace.dataset.base import DatasetBase


class RankMethods(DatasetBase):
    pass
