"""Headrace: fast, exactly resumable input pipelines for machine learning."""

from headrace import image, io
from headrace.core.arguments import AUTOTUNE
from headrace.core.errors import (
    DataLossError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
)
from headrace.core.options import Options
from headrace.core.ragged import Ragged
from headrace.core.spec import Spec
from headrace.dataset import Dataset
from headrace.dataset.identity import IdentityIndexedDataset
from headrace.dataset.materialized import Materialized
from headrace.dataset.results import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from headrace.dataset.statistics import bytes_produced_stats, latency_stats, set_stats_aggregator
from headrace.formats.events import EventWriter
from headrace.integrations.pytorch import TorchLoader
from headrace.iterator import Iterator
from headrace.ops.reducer import Reducer
from headrace.readers.images import ImageFolderDataset
from headrace.readers.records import (
    FixedLengthRecordDataset,
    TarDataset,
    TextLineDataset,
    TFRecordDataset,
)
from headrace.readers.sql import SqlDataset
from headrace.readers.tables import CsvDataset, JsonLinesDataset, ParquetDataset
from headrace.runtime.cluster.session import start_local_ray
from headrace.stats.aggregator import StatsAggregator
from headrace.stats.live import PrometheusCollector, watch
from headrace.stats.profile import Profile

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "CsvDataset",
    "DataLossError",
    "Dataset",
    "Error",
    "EventWriter",
    "FailedPreconditionError",
    "FixedLengthRecordDataset",
    "IdentityIndexedDataset",
    "ImageFolderDataset",
    "InvalidArgumentError",
    "Iterator",
    "JsonLinesDataset",
    "Materialized",
    "NotFoundError",
    "Options",
    "OutOfRangeError",
    "ParquetDataset",
    "Profile",
    "PrometheusCollector",
    "Ragged",
    "Reducer",
    "Spec",
    "SqlDataset",
    "StatsAggregator",
    "TFRecordDataset",
    "TarDataset",
    "TextLineDataset",
    "TorchLoader",
    "bytes_produced_stats",
    "image",
    "io",
    "latency_stats",
    "set_stats_aggregator",
    "start_local_ray",
    "watch",
]
