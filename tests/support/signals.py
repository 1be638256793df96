"""Plays a signal at each step of some code in turn, where a real one would land by chance."""

import contextlib
import sys
import threading
from itertools import count

from support.engine import PATIENCE


def at_each_step(every=1):
    """Yields context managers. The nth calls its handler at the nth step inside, until the code is shorter.

    Like Python, it looks for signals when a function is entered and when a built-in one has returned.
    """
    reached = True

    @contextlib.contextmanager
    def signalled(step, handler):
        steps = count()

        def trace(frame, event, _):
            nonlocal reached
            inside = frame.f_globals.get("__name__") not in ("contextlib", __name__)
            if event in ("call", "c_return") and inside and next(steps) == step:
                reached = True
                handler()

        try:
            sys.setprofile(trace)
            yield
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)

    for step in count(0, every):
        if not reached:
            return
        reached = False
        yield lambda handler, step=step: signalled(step, handler)


def ctrl_c():
    raise KeyboardInterrupt


def wait_for_new_threads(before):
    while new := set(threading.enumerate()) - before:
        for thread in new:
            thread.join(PATIENCE)
            assert not thread.is_alive(), thread.name
