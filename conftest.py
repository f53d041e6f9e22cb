"""Gives docstring examples the names that they take for granted, and adds `--no-skips`."""

import re
import signal

import numpy as np
import pytest

import headrace as hr

_NEEDS_A_FRAMEWORK = re.compile("MissingExtraError|ModuleNotFoundError")


@pytest.fixture(autouse=True)
def _docstring_names(request):
    if isinstance(request.node, pytest.DoctestItem):
        names = {"hr": hr, "np": np, "tmp_path": request.getfixturevalue("tmp_path")}
        request.getfixturevalue("doctest_namespace").update(names)


@pytest.fixture(autouse=True, scope="session")
def _own_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEADRACE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_configure():
    # A shell starts background jobs with Ctrl-C ignored, which the tests' programs would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _judged((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _judged((yield), collector)


def _judged(report, node):
    """Skips docstring examples whose framework is absent, unless nothing may be skipped."""
    in_source = node.path.is_relative_to(node.config.rootpath / "src")
    if in_source and report.failed and _NEEDS_A_FRAMEWORK.search(report.longreprtext):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, "needs a framework")
    if report.skipped and node.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {report.longrepr}"
    return report
