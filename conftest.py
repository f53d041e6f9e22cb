"""Gives the examples in docstrings the names that they take for granted."""

import numpy as np
import pytest

import headrace as hr


@pytest.fixture(autouse=True)
def _docstring_names(request):
    if isinstance(request.node, pytest.DoctestItem):
        names = {"hr": hr, "np": np, "tmp_path": request.getfixturevalue("tmp_path")}
        request.getfixturevalue("doctest_namespace").update(names)
