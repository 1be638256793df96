"""Tables go to stdout and progress to stderr. Markup is off, so that a user's names stay text."""

import sys

from rich.console import Console

_UNWRAPPED = 240  # columns where stdout is a pipe or a file


def output() -> Console:
    width = None if sys.stdout.isatty() else _UNWRAPPED
    return Console(markup=False, emoji=False, highlight=False, width=width)


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
