"""Keeps each processor's running frequency at hand, so that a decision never waits for the kernel.

Reading the current frequency sleeps for 15 ms on many x86 kernels, and a governor lowers it at rest. So a
thread reads it, and only once the processor has been busy for a while. Otherwise the ceiling stands in.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue

from slicewright.targets.clocks import Clock, find_clock
from slicewright.targets.processor import Processor

_INTERVAL = 0.05
_BUSY_PART = 0.8  # of an interval
_BUSY_INTERVALS = 2  # in a row, by when a governor has raised the clock
_CEILING_COST = 0.005  # the most of its time that a client spends on reading ceilings


@dataclass(eq=False)
class WatchedClock:
    clock: Clock
    ceiling: float | None
    shows_load: bool  # not if a few threads move among many cores, most of which rest
    under_load: float | None = None
    busy_intervals: int = 0

    def mhz(self) -> float | None:
        return min(filter(None, (self.under_load, self.ceiling)), default=None)

    def read_ceiling(self) -> None:
        self.ceiling = self.clock.ceiling_mhz() or self.ceiling


class ClockWatcher:
    """`busy_seconds` gives each processor's busy time so far, by name. An idle engine is not watched."""

    def __init__(self, busy_seconds: Callable[[], dict[str, float]]) -> None:
        self._busy_seconds = busy_seconds
        self._watched: dict[str, WatchedClock] = {}
        self._ceilings_due = 0.0
        self._calls: SimpleQueue[bool] = SimpleQueue()  # unlike an event, safe from Ctrl-C in a client
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="slicewright clocks", daemon=True)

    @staticmethod
    def find(processor: Processor) -> WatchedClock | None:
        """It may sleep, so call it before taking the engine's lock."""
        clock = find_clock(processor)
        if clock is None:
            return None
        ceiling = clock.ceiling_mhz() or clock.current_mhz() or processor.declared.current_mhz
        return WatchedClock(clock, ceiling, processor.threads == len(processor.cores))

    def add(self, processor: str, watched: WatchedClock) -> None:
        if not self._watched:
            self._thread.start()
        self._watched = self._watched | {processor: watched}

    def before_request(self) -> None:
        """On the client's thread, outside the engine's lock: a cap may have changed while all was idle."""
        if self._watched and (began := time.perf_counter()) >= self._ceilings_due:
            for watched in self._watched.values():
                watched.read_ceiling()
            self._ceilings_due = began + min((time.perf_counter() - began) / _CEILING_COST, _INTERVAL)
            if self._calls.empty():
                self._calls.put(True)

    def close(self) -> None:
        self._closed.set()
        self._calls.put(False)
        if self._watched:
            self._thread.join()

    def _serve(self) -> None:
        while self._calls.get():
            while self._watch_one_interval():
                pass

    def _watch_one_interval(self) -> bool:
        """False if nothing ran in it."""
        before, began = self._busy_seconds(), time.perf_counter()
        if self._closed.wait(_INTERVAL):
            return False
        readings = {
            name: watched.clock.current_mhz()
            for name, watched in self._watched.items()
            if watched.shows_load and watched.busy_intervals >= _BUSY_INTERVALS - 1
        }
        after, seconds = self._busy_seconds(), time.perf_counter() - began
        for name, watched in self._watched.items():
            busy = after.get(name, 0.0) - before.get(name, 0.0) >= _BUSY_PART * seconds
            watched.busy_intervals = watched.busy_intervals + 1 if busy else 0
            watched.under_load = readings.get(name) if busy else None
            watched.read_ceiling()
        return after != before
