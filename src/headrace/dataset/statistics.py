"""The methods that show what a pipeline is and how it runs."""

from headrace.dataset.base import DatasetBase


class StatisticsMethods(DatasetBase):
    pass
