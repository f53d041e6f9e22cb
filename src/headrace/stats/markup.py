"""Builds HTML and SVG in which every string is text unless it was built here."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from headrace.stats.cells import printable


class Markup(str):
    """A string that needs no escaping."""

    __slots__ = ()


Content: TypeAlias = str | Iterable["Content"]


def element(name: str, /, *children: Content, **attributes: str | float) -> Markup:
    """`class_` stands for `class`, and `text_anchor` for `text-anchor`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_attribute(value)}"'
        for key, value in attributes.items()
        if value != ""
    )
    return Markup(f"<{name}{pairs}>{_joined(children)}</{name}>")


def _attribute(value: str | float) -> str:
    return _joined(value) if isinstance(value, str) else str(round(value, 2))


def _joined(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return escape(printable(content))
    return "".join(map(_joined, content))
