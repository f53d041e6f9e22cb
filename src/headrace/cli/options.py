"""Reads `--option NAME=VALUE`, which is spelled as the readers' messages spell their arguments."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click
import numpy as np

_TYPES = {kind.__name__: kind for kind in (bool, bytes, float, int, object, str)}


def reader_options(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    options = {}
    for option in given:
        name, equals, value = option.partition("=")
        if not equals:
            raise click.BadParameter(f"{option!r} is not NAME=VALUE.")
        options[name] = value  # Plain text needs no quotes.
        with suppress(SyntaxError, ValueError, TypeError):
            options[name] = _value(ast.parse(value, mode="eval").body, outermost=True)
    return options


def _value(node: ast.expr, outermost: bool = False) -> Any:
    """A literal, within which types may be named. No code runs."""
    match node:
        case ast.Dict(keys, values) if None not in keys:
            return dict(zip(map(_value, filter(None, keys)), map(_value, values), strict=True))
        case ast.List(items):
            return list(map(_value, items))
        case ast.Name(name) | ast.Attribute(ast.Name("np"), name) if not outermost:
            return _TYPES.get(name) or np.dtype(name)
    return ast.literal_eval(node)
