"""Writes api.md from the docstrings of the public names. Run `python docs/build_api.py`."""

import ast
import doctest
import inspect
import re
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import headrace as hr
from headrace.stats.histogram import Histogram
from headrace.stats.profile import Diagnosis, StageProfile

PAGE = Path(__file__).with_name("api.md")

_MODULES = {"hr": hr, "hr.io": hr.io, "hr.image": hr.image}
_RESULTS = Histogram, Diagnosis, StageProfile
"""Classes that users are handed, and never make."""

_FOR_THE_ENGINE = re.compile(
    r"Feature\.spec|Spec\.(admits|covers|fits_shape|with_shape)|Histogram\.(add|add_each|copy)"
)
_NOT_FOR_CALLING = hr.Error, hr.Iterator, hr.Materialized, hr.Profile, hr.TorchLoader, *_RESULTS

_INTRODUCTION = """# API reference

<!-- fmt: off -->

`python docs/build_api.py` makes this page from the docstrings. In the examples, `hr` is
`headrace`, `np` is `numpy`, and `tmp_path` is the `Path` of an empty folder.

| Constant | Meaning |
|---|---|
| `hr.AUTOTUNE` | Leaves a parallelism or a buffer size to [the tuner](performance.md#autotune). |
| `hr.INFINITE_CARDINALITY`, `hr.UNKNOWN_CARDINALITY` | What `cardinality()` gives for no number. |
"""


class Entry(NamedTuple):
    name: str
    value: Any
    doc: str
    members: list["Entry"]


def entries():
    named = {
        f"{prefix}.{name}": getattr(module, name)
        for prefix, module in _MODULES.items()
        for name in sorted(module.__all__, key=lambda name: (name != "Dataset", name.lower()))
    }
    named |= {kind.__name__: kind for kind in _RESULTS}
    return [_entry(name, value) for name, value in named.items() if callable(value)]


def _entry(name, value):
    members = []
    if inspect.isclass(value):
        # A reader is a dataset, whose methods are listed once.
        owners = [value] if hr.Dataset in value.__mro__[1:] else value.__mro__
        keys = {key for c in owners if c.__module__.startswith("headrace") for key in vars(c)}
        for key in sorted(keys):
            member, full = getattr(value, key, None), f"{name}.{key}"
            member = getattr(member, "fget", getattr(member, "func", member))
            is_public = not key.startswith("_") or full == "hr.Dataset.__getitem__"
            if is_public and inspect.isroutine(member) and not _FOR_THE_ENGINE.search(full):
                members.append(Entry(full, member, inspect.getdoc(member) or "", []))
    return Entry(name, value, inspect.cleandoc(value.__doc__ or ""), members)


def _signature(entry, owner=None):
    """Without annotations, which name many types that are not public."""
    value, key = entry.value, entry.name.rpartition(".")[2]
    if value is hr.Dataset or (inspect.isclass(value) and issubclass(value, _NOT_FOR_CALLING)):
        return ""
    if owner and not callable(getattr(owner, key)):  # A property.
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self"
    ]
    spelled = re.sub(r"<class 'numpy\.(\w+)'>", r"np.\1", str(inspect.Signature(parameters)))
    return f"`{key}{spelled.replace(f'size={hr.AUTOTUNE}', 'size=hr.AUTOTUNE')}`"


def _attributes(kind):
    """The annotated ones, each with the string that follows it."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    return "\n".join(
        f"- `{this.target.id}`"
        + (f": {' '.join(after.value.value.split())}" if isinstance(after, ast.Expr) else "")
        for this, after in pairwise([*body, None])
        if isinstance(this, ast.AnnAssign) and not this.target.id.startswith("_")
    )


def examples(entry):
    return doctest.DocTestParser().get_examples(entry.doc)


def _qualified(source, entry):
    """An example may use the names of its own module bare, which a reader has not imported."""
    bare = vars(inspect.getmodule(entry.value))
    prefixes = {
        name: prefix
        for prefix, module in reversed(_MODULES.items())
        for name in module.__all__
        if bare.get(name) is getattr(module, name) and callable(bare[name])
    }
    used = r"(?<![\w.\"'])\w+\b(?![=\"'])"
    return re.sub(used, lambda m: f"{prefixes[m[0]]}.{m[0]}" if m[0] in prefixes else m[0], source)


def _description(entry):
    parts = [part for part in doctest.DocTestParser().parse(entry.doc) if part != ""]
    for is_prose, run in groupby(parts, lambda part: isinstance(part, str)):
        if is_prose:
            yield re.sub(r"^(\w+): (?=[A-Z])", r"- `\1`: ", "".join(run).strip(), flags=re.M)
        else:
            lines = (
                ">>> " + "\n... ".join(_qualified(e.source, entry).splitlines()) + "\n" + e.want
                for e in run
            )
            yield f"```pycon\n{''.join(lines)}```"


def _links(entries, short):
    return ", ".join(
        f"[`{e.name.rpartition('.')[2] if short else e.name}`](#{e.name.lower().replace('.', '')})"
        for e in entries
    )


def page():
    found = entries()
    parts = [_INTRODUCTION.strip(), _links(found, short=False)]
    for entry in found:
        parts += [f"## `{entry.name}`", _signature(entry), *_description(entry)]
        if entry.value in (hr.Profile, *_RESULTS):
            parts.append(_attributes(entry.value))
        if entry.value is hr.Dataset:
            parts.append(_links(entry.members, short=True))
        for member in entry.members:
            parts += [f"### `{member.name}`", _signature(member, entry.value)]
            parts += _description(member)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
