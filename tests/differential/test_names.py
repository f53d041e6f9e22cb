"""Checks docs/from-tf-data.md against TensorFlow's names, and against ours."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest

import headrace as hr

from oracle import tf

PAGE = (Path(__file__).parents[2] / "docs" / "from-tf-data.md").read_text()
SECTIONS = dict(re.findall(r"^## `tf\.(.+?)`$(.*?)(?=^## |\Z)", PAGE, re.MULTILINE | re.DOTALL))


def _rows(section):
    """Each name, with what the page says of it."""
    rows = re.findall(r"^\| (`.*?) \| (.*) \|$", SECTIONS[section], re.MULTILINE)
    return [(name, text) for names, text in rows for name in re.findall(r"`(\w+)`", names)]


@pytest.mark.parametrize("section", ["data", "data.Dataset", "data.experimental"])
def test_each_of_their_names_has_one_row(section):
    public = [name for name in dir(attrgetter(section)(tf)) if not name.startswith("_")]
    assert sorted(name for name, _ in _rows(section)) == public


@pytest.mark.parametrize("section", SECTIONS)
def test_the_page_tells_which_names_we_share(section):
    for name, text in _rows(section):
        shared = hasattr(hr, name) or hasattr(hr.Dataset, name)
        assert shared == text.startswith("The same"), name


def test_each_of_our_names_exists():
    names = re.findall(r"`(?:hr\.|(?=Dataset\.|Iterator\.))([\w.]+)`", PAGE)
    assert len(names) > 20
    for name in names:
        attrgetter(name)(hr)


def test_shared_methods_take_their_arguments_unless_the_page_says_so():
    for name, text in _rows("data.Dataset"):
        theirs = getattr(tf.data.Dataset, name)
        if text.startswith("The same") and callable(theirs):
            ours = list(inspect.signature(getattr(hr.Dataset, name)).parameters)
            wanted = [
                argument
                for argument in inspect.signature(theirs).parameters
                if argument in ours or not (f"`{argument}`" in text or argument == "kwargs")
            ]
            assert [argument for argument in ours if argument in wanted] == wanted, name
