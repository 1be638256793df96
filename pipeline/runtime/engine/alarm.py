"""The engine's timer: it brings a decision when no arrival and no end of a job comes first."""

import math
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

_LONGEST_SLEEP = 3600.0


class Alarm:
    """Set it under the engine's lock. `ring` is to take that lock and `clear` it."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._due = math.inf
        self._calls: SimpleQueue[bool] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="slicewright timer", daemon=True)
        self._thread.start()

    def ring_by(self, when: float) -> None:
        if when < self._due:
            self._due = when
            self._calls.put(True)

    def clear(self) -> None:
        self._due = math.inf

    def close(self) -> None:
        self._calls.put(False)
        self._thread.join()

    def _serve(self) -> None:
        while True:
            due = self._due
            delay = None if due == math.inf else min(max(due - time.perf_counter(), 0), _LONGEST_SLEEP)
            try:
                if not self._calls.get(timeout=delay):
                    return
            except Empty:
                self._ring()
