"""Sets up `.venv` with whatever a task needs, and runs the task. It needs only Python 3.11+.

python run.py example           train a classifier from TFRecords, stop, and resume
python run.py test [ARGS]       run the tests; ARGS go to pytest
python run.py lint              run ruff, mypy and the check of import layers
python run.py benchmark JOB...  time jobs beside their peers
python run.py peers             install the peers and frameworks that some tests need
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")


def call(program, *arguments):
    if status := subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT):
        sys.exit(status)


def install(extra, *more):
    if not any(PROGRAMS.glob("pip*")):
        venv.create(PROGRAMS.parent, with_pip=True)
    call("python", "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]", *more)


def main(task="", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Headrace needs Python 3.11 or newer.")
    if task == "example":
        install("examples")
        call("python", "examples/digits.py", *arguments)
    elif task == "test":
        install("test")
        call("python", "-m", "pytest", *arguments)
    elif task == "lint":
        install("test,lint")
        call("ruff", "check", ".")
        call("ruff", "format", "--check", ".")
        call("mypy", "--strict", "src")
        call("lint-imports")
    elif task in ("peers", "benchmark"):
        install("test", "--requirement", "benchmarks/requirements.txt")
        if task == "benchmark":
            call("python", "-m", "benchmarks", *arguments)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
