"""Tables go to stdout and progress to stderr. Markup is off, so that a user's names stay text."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table

_UNWRAPPED = 240  # columns where stdout is a pipe or a file


def output() -> Console:
    width = None if sys.stdout.isatty() else _UNWRAPPED
    return Console(markup=False, emoji=False, highlight=False, width=width)


def plain_table(texts: Sequence[str], figures: Sequence[str]) -> Table:
    """With columns of those headings. Where it is too wide, text is folded and figures stay whole."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in texts:
        table.add_column(heading, overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@contextmanager
def reporting() -> Iterator[None]:
    """Shows the library's progress, and its warnings as plain lines."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names that the terminal's encoding lacks
    log, handler = logging.getLogger("slicewright"), logging.StreamHandler(sys.stderr)
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: progress(f"warning: {message}")
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
