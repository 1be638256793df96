"""Shortens Python's switch interval while any engine is open.

A worker needs the GIL between two jobs. Beside a thread that is busy in Python it would otherwise wait 5 ms
each time, which is longer than a small model takes.
"""

import sys
import threading

_lock = threading.Lock()
_wishes: dict[object, float] = {}  # by engine, and under None what the program had before


def shorten(owner: object, seconds: float) -> None:
    with _lock:
        _wishes.setdefault(None, sys.getswitchinterval())
        _wishes[owner] = seconds
        sys.setswitchinterval(min(_wishes.values()))


def restore(owner: object) -> None:
    with _lock:
        if _wishes.pop(owner, None) is not None:
            sys.setswitchinterval(min(_wishes.values()))
            if len(_wishes) == 1:
                _wishes.clear()


def after_fork() -> None:
    """No engine is open in a forked child."""
    global _lock
    _lock = threading.Lock()
    sys.setswitchinterval(_wishes.get(None, sys.getswitchinterval()))
    _wishes.clear()
