"""Keeps the calling thread, and the threads that it starts, on some cores for a while."""

import os
from collections.abc import Iterator, Set
from contextlib import contextmanager


@contextmanager
def on_cores(cores: Set[int]) -> Iterator[None]:
    """With no cores, nothing changes."""
    before = os.sched_getaffinity(0)
    if not cores or cores == before:
        yield
        return
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
