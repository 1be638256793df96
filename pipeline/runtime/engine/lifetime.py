"""The ways in which an engine ends: it is closed or dropped, the program exits, or the process forks."""

import atexit
import os
import threading
import weakref

from slicewright.pipeline.runtime.engine import switch_interval
from slicewright.pipeline.runtime.engine.dispatcher import Dispatcher

_open: set[Dispatcher] = set()
_existing: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


class Lease:
    """Held by an engine and by its models, but not by its threads. The engine ends with the last holder."""

    def __init__(self, dispatcher: Dispatcher, switch_interval_ms: float | None) -> None:
        self.dispatcher = dispatcher
        _open.add(dispatcher)
        _existing.add(dispatcher)
        if switch_interval_ms is not None:
            switch_interval.shorten(dispatcher, switch_interval_ms / 1e3)
        # The garbage collector may run on a worker, under the engine's lock.
        weakref.finalize(self, close_on_another_thread, dispatcher, False, daemon=True).atexit = False


def close(dispatcher: Dispatcher, cancel: bool) -> None:
    """Any number of threads may close at once. Ctrl-C during the wait cancels the rest."""
    if dispatcher not in _open:
        return
    with dispatcher.lock:
        dispatcher.closed = True
        variants = dispatcher.variants.copy()
    try:
        dispatcher.remove(variants, cancel)
    except BaseException:
        dispatcher.remove(variants, cancel=True)
        raise
    finally:
        switch_interval.restore(dispatcher)
        dispatcher.stop_threads()
        _open.discard(dispatcher)


def close_on_another_thread(dispatcher: Dispatcher, cancel: bool, daemon: bool) -> None:
    """For a caller that may hold the engine's lock. The program's exit waits for it, unless `daemon`."""
    if dispatcher in _open:
        dispatcher.closed = True
        threading.Thread(None, close, "slicewright closing", (dispatcher, cancel), daemon=daemon).start()


@atexit.register
def _close_all() -> None:
    """Workers must be out of native code before it is unloaded."""
    for dispatcher in _open.copy():
        close(dispatcher, cancel=True)


def _after_fork() -> None:
    _open.clear()
    switch_interval.after_fork()
    for dispatcher in _existing:
        dispatcher.after_fork()


os.register_at_fork(after_in_child=_after_fork)
