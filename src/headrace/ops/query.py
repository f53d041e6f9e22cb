"""`SqlDataset`: a generator of a query's rows."""

from typing import Any

from headrace.core.digest import fold
from headrace.core.node import frozen
from headrace.ops.generator import Generator


@frozen
class Query(Generator):
    """Its `args` are the query and its parameters. The database's address is free to change."""

    kind = "SqlDataset"
    advice = "The query needs an ORDER BY on a unique key, over rows that have not changed."

    def owned(self, element: Any) -> Any:
        return element

    def folded(self, element: Any, digest: int) -> int:
        # Drivers give dates, decimals and other objects, whose text shows their value.
        return fold(repr(element) if type(element) is dict else None, digest)

    def arguments(self) -> dict[str, Any]:
        query, params = self.args
        # As checksums, since either may hold a secret.
        return {"query": fold(query, 0), "params": fold(repr(sorted(params.items())), 0)}
