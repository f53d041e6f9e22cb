"""Lets `python -m headrace.cli` stand for `headrace`."""

from headrace.cli.main import main

if __name__ == "__main__":
    main()
