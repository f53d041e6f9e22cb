"""A plan as a table, for `explain`."""

import reprlib
from collections.abc import Iterator
from functools import partial
from textwrap import wrap
from typing import Any

from rich.text import Text

from headrace.core.arguments import AUTOTUNE
from headrace.core.node import INFINITE, Node
from headrace.stats import cells, terminal

_SETTINGS = {
    "tag": ("tag", None),
    "parallelism": ("num_parallel_calls", None),
    "buffer_size": ("buffer_size", None),
    "executor": ("executor", "thread"),
    "vectorized": ("vectorized", False),
}
"""Fields that `Node.arguments` leaves out, each with the user's name for it and its default."""

_DETAILS_WIDTH = 56

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 48


def describe(plan: Node) -> str:
    titles = "Stage", "Line", "Size", "Access", "Details"
    rows = [_row(indent, node) for indent, node in cells.flow(plan, lambda node: node.inputs)]
    columns = dict(zip(titles, map(list, zip(*rows, strict=True)), strict=True))
    return terminal.plain(terminal.table(columns, left=("Stage", "Line", "Access", "Details")))


def _row(indent: str, node: Node) -> list[Text]:
    name = "" if node.name is None else f" {node.name!r}"
    size = "unknown" if node.size is None else "endless" if node.size == INFINITE else None
    words = [
        indent + node.kind + name,
        str(node.site),
        size or f"{node.size:,}",
        "random" if node.random_access else "stream",
    ]
    details = [", ".join(_arguments(node)), *(f"- {remark}" for remark in node.remarks())]
    lines = [
        line
        for detail in details
        for line in wrap(cells.printable(detail), _DETAILS_WIDTH, subsequent_indent="  ")
    ]
    return [*map(terminal.text, words), Text("\n".join(lines))]


def _arguments(node: Node) -> Iterator[str]:
    if function := getattr(node, "function", None) or getattr(node, "predicate", None):
        yield _name_of(function)
    if count := len(node.files):
        yield f"{count:,} file" + "s" * (count > 1)
    for name, value in node.arguments().items():
        if value is not None:
            yield f"{name}={_shown(value)}"
    for field, (name, default) in _SETTINGS.items():
        value = getattr(node, field, default)
        if value != default and name not in node.arguments():
            yield f"{name}={'AUTOTUNE' if value == AUTOTUNE else _shown(value)}"


def _name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _shown(value: Any) -> str:
    whole = repr(value)
    if len(whole) > _brief.maxother and isinstance(value, list | tuple | dict):
        return f"<{len(value):,} in all>"
    return _brief.repr(value)
