"""The manual's examples run, and its links lead somewhere. `manual.py` has the rules."""

import importlib.util
import os
import re
import socket
import subprocess
import sys
import sysconfig
from functools import cache, partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import manual

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What `python run.py test` does not install.
FRAMEWORKS = {"grain", "jax", "keras", "lightning", "orbax", "ray", "tensorflow", "torch"}

each_page = partial(pytest.mark.parametrize, "page", ids=lambda page: page.stem)


@pytest.fixture
def run(tmp_path):
    """Runs a page in an empty folder, with S3 and Ray kept on this machine."""
    with socket.socket() as no_server:
        no_server.bind(("127.0.0.1", 0))
        environment = os.environ | {
            "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
            "COLUMNS": "100",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{no_server.getsockname()[1]}",
            "RAY_ADDRESS": "local",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this means loopback.
        }
        yield lambda page: subprocess.run(
            [sys.executable, manual.__file__, page],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


@each_page([page for page in PAGES if page.name != "api.md"])  # Its examples run as docstrings.
def test_the_examples_run(page, run):
    code = "".join(token.content for token in manual.tokens(page) if token.type == "fence")
    imported = re.findall(r"^(?:>>> )?(?:import|from) (\w+)", code, re.M)
    for framework in FRAMEWORKS.intersection(imported):
        if not importlib.util.find_spec(framework):
            pytest.skip(f"needs {framework}")
    done = run(page)
    if done.returncode and "MissingExtraError" in done.stdout:
        pytest.skip("needs an extra")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nmissing\n```", "NameError"),
        ("```python\nprint(1)\n```\n```output\n2\n```", "but the example printed"),
        ("```python\nx = 1\n```\n```pycon\n>>> x\n2\n```", "Got:\n    1"),
        ("```console\n$ true\n$ false\n```", "exited with 1"),
        ("```console\n$ echo 1\n2\n```", "but the example printed"),
        ('```python title="unused.py"\n```', "nothing would run"),
        ("```sh\nheadrace inspect a.csv\n```", "nothing would run"),
        ("```\nprint(1)\n```", "nothing would run"),
    ],
)
def test_a_wrong_example_fails(text, complaint, run, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    done = run(page)
    assert done.returncode == 1
    assert complaint in done.stdout


def links(page):
    parts = [part for token in manual.tokens(page) for part in token.children or ()]
    targets = [urlsplit(part.attrGet("href") or part.attrGet("src") or "") for part in parts]
    return {
        ((page.parent / (target.path or page.name)).resolve(), target.fragment)
        for target in targets
        if not target.scheme and (target.path or target.fragment)
    }


@cache
def anchors(page):
    tokens = manual.tokens(page)
    titles = [tokens[at + 1] for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.content.lower()).replace(" ", "-") for title in titles}


@each_page(PAGES)
def test_the_links_resolve(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), f"{file.name} has no #{anchor}"


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}
