"""`Dataset`, the fluent face over a plan. Its methods check arguments and build a node.

Each file here holds the methods of one area.
"""

from headrace.dataset.access import AccessMethods
from headrace.dataset.base import DatasetBase
from headrace.dataset.devices import DeviceMethods
from headrace.dataset.elements import ElementMethods
from headrace.dataset.grouping import GroupingMethods
from headrace.dataset.keyed import KeyedMethods
from headrace.dataset.order import OrderMethods
from headrace.dataset.ranks import RankMethods
from headrace.dataset.results import ResultMethods
from headrace.dataset.sources import SourceMethods
from headrace.dataset.statistics import StatisticsMethods
from headrace.dataset.storage import StorageMethods
from headrace.dataset.streams import StreamMethods


class Dataset(
    SourceMethods,
    ElementMethods,
    OrderMethods,
    StreamMethods,
    GroupingMethods,
    KeyedMethods,
    AccessMethods,
    ResultMethods,
    StatisticsMethods,
    StorageMethods,
    RankMethods,
    DeviceMethods,
):
    """A sequence of elements, described by a source and the stages that follow it.

    Each method returns a new dataset, and nothing runs until one is iterated.

    >>> squares = Dataset.range(5).map(lambda x: x * x).batch(2)
    >>> [batch.tolist() for batch in squares]
    [[0, 1], [4, 9], [16]]
    """


DatasetBase._dataset_class = Dataset
