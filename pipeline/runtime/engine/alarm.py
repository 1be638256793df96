"""The engine's timer: it brings a decision when no arrival and no end of a job comes first.

Most alarms are moved before they are due. A timer of the kernel's is moved without waking its thread.
"""

import ctypes
import math
import os
import threading
import time
import weakref
from collections.abc import Callable

_libc = ctypes.PyDLL(
    None, use_errno=True
)  # its calls keep the GIL, which another thread would not soon return
_ABSOLUTE = 1  # TFD_TIMER_ABSTIME
_NEVER = 2**31 - 1  # seconds since the machine started


class Alarm:
    """Times are those of `time.perf_counter`. Set it under the engine's lock."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._due = math.inf
        self._closed = False
        self._timer = _libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
        if self._timer < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, os.close, self._timer).atexit = False
        self._setting = (ctypes.c_long * 4)()  # an interval and a time, each in seconds and nanoseconds
        self._thread = threading.Thread(target=self._serve, name="slicewright timer", daemon=True)
        self._thread.start()

    def set(self, when: float) -> None:
        if when != self._due and not self._closed:
            self._arm(when)
            self._due = when

    def forget(self) -> None:
        """After it has rung, so that the same time can be set again."""
        self._due = math.nan

    def close(self) -> None:
        """Not under the lock, which a ring may be waiting for."""
        self._closed = True
        while self._thread.is_alive():
            self._arm(0.0)
            self._thread.join(0.1)  # in case a last `set` came in between

    def _arm(self, when: float) -> None:
        self._setting[2], self._setting[3] = divmod(max(math.ceil(min(max(when, 0), _NEVER) * 1e9), 1), 10**9)
        _libc.timerfd_settime(self._timer, _ABSOLUTE, self._setting, None)

    def _serve(self) -> None:
        while os.read(self._timer, 8) and not self._closed:
            self._ring()
