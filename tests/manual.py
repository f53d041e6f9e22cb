"""Runs the examples of one page of the manual, in order, in the current folder.

The page is one program, as if a reader pasted it block by block into `__main__`.

| Fence | What happens |
|---|---|
| python | It runs. |
| python title="NAME" | It is saved as that file, for a later command to run. |
| output | It must match what the python block before it printed. |
| pycon | It runs as a doctest. |
| console | Each `$ command` must succeed in bash, and print what is shown, if anything is. |
| sh | Only the commands that set up and check a clone, which `.ci/run` runs. |
| text | A diagram or a layout. |

In shown output, `...` stands for anything, and runs of white space are alike.
"""

import contextlib
import doctest
import io
import re
import subprocess
import sys
import types
from pathlib import Path

from markdown_it import MarkdownIt

FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
SETUP_COMMAND = re.compile(r"python run\.py (example|test|lint|peers|benchmark)\b|pip install ")


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def compare(shown, printed, place):
    if not doctest.OutputChecker().check_output(shown, printed, FLAGS):
        sys.exit(f"{place} shows\n{shown}\nbut the example printed\n{printed}")


def run_commands(text, place):
    for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
        done = subprocess.run(
            ["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if done.returncode:
            sys.exit(f"{place}: `{command}` exited with {done.returncode}\n{done.stdout}")
        if shown.strip():
            compare(shown, done.stdout, place)


def run_session(text, names, page, line):
    session = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), line)
    session.globs = names  # A DocTest would work on a copy.
    results = doctest.DocTestRunner(optionflags=FLAGS).run(session, clear_globs=False)
    if results.failed or not results.attempted:
        sys.exit(f"{page}:{line} failed")


def run_page(page, names):
    blocks = [token for token in tokens(page) if token.type in ("fence", "code_block")]
    commands = "".join(block.content for block in blocks if block.info == "console")
    printed = ""
    for block in blocks:
        line, text = block.map[0] + 1, block.content
        place = f"{page}:{line}"
        if block.info == "python":
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile("\n" * line + text, page, "exec"), names)
            printed = output.getvalue()
        elif (file := re.fullmatch(r'python title="(.+)"', block.info)) and file[1] in commands:
            Path(file[1]).write_text(text, encoding="utf-8")
        elif block.info == "output":
            compare(text, printed, place)
        elif block.info == "pycon":
            run_session(text, names, page, line)
        elif block.info == "console" and text.startswith("$ "):
            run_commands(text, place)
        elif block.info != "text" and not (
            block.info == "sh" and all(map(SETUP_COMMAND.match, text.splitlines()))
        ):
            sys.exit(f"{place}: nothing would run this block.\n\n{__doc__}")


if __name__ == "__main__":
    runner, pasted = sys.modules["__main__"], types.ModuleType("__main__")
    sys.modules["__main__"], sys.path[0] = pasted, ""
    run_page(Path(sys.argv.pop(1)).resolve(), vars(pasted))
