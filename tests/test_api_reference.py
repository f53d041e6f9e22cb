"""docs/api.md is current and whole. Its examples run as the docstrings that they come from."""

import ast
import builtins
import doctest
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

api = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "docs" / "build_api.py")))


def test_the_page_is_current():
    is_current = api.PAGE.read_text(encoding="utf-8") == api.page()
    assert is_current, "Run `python docs/build_api.py`."


def test_every_public_name_has_a_docstring_and_an_example():
    """One example may show several methods of its class."""
    lacking = []
    for entry in api.entries():
        lacking += [] if api.examples(entry) else [entry.name]
        shown = "".join(e.source for part in (entry, *entry.members) for e in api.examples(part))
        for member in entry.members:
            is_shown = api.examples(member) or re.search(
                rf"\.{member.name.split('.')[-1]}\b", shown
            )
            lacking += [] if member.doc and is_shown else [member.name]
    assert not lacking, " ".join(lacking)


def test_the_examples_use_no_name_that_a_reader_lacks():
    lacking = {}
    for section in re.split(r"^#+ ", api.page(), flags=re.MULTILINE):
        code = "".join(e.source for e in doctest.DocTestParser().get_examples(section))
        used, bound = set(), {"hr", "np", "tmp_path", *vars(builtins)}
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Name):
                (used if isinstance(node.ctx, ast.Load) else bound).add(node.id)
            bound.update(getattr(node, field, None) for field in ("arg", "name", "asname"))
        if used - bound:
            lacking[section.partition("\n")[0]] = used - bound
    assert not lacking, str(lacking)
