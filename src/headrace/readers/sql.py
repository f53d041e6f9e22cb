"""The reader of databases."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.ownership import clone
from headrace.dataset import Dataset
from headrace.ops.query import Query


def _bound(value: Any) -> Any:
    """Drivers know no NumPy, and SQLite would bind its numbers as blobs."""
    return (
        tuple(map(_bound, value))
        if type(value) is tuple
        else (value.tolist() if isinstance(value, np.generic | np.ndarray) else clone(value))
    )


class SqlDataset(Dataset):
    """The rows of a query, streamed as dicts of the driver's Python values. NULL is None.

    `url` is a SQLAlchemy URL. `params` has a value for each `:name` in the query, or a tuple for
    `IN :name`. A restore replays the query, and is refused if the rows differ, so order them by
    a unique key.

    >>> query = "SELECT :low + 1 AS id, 'a' AS tag"
    >>> list(SqlDataset("sqlite://", query, params={"low": 6}))
    [{'id': 7, 'tag': 'a'}]
    """

    def __init__(
        self,
        url: Any,
        query: str,
        params: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> None:
        from headrace.formats.sql import Database

        if not isinstance(query, str) or not query.strip():
            raise InvalidArgumentError("`query` must be the text of a SQL query.")
        if params is not None and not isinstance(params, Mapping):
            raise InvalidArgumentError(
                f"`params` must be a dict for the query's `:name`s, not a {type(params).__name__}."
            )
        bound = {key: _bound(value) for key, value in (params or {}).items()}
        super().__init__(Query(Database(url).rows, (query, bound), None, name=name))
