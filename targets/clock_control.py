"""Setting clocks so that they are always put back.

A second process holds the saved settings and restores them if this one ends without doing so. That covers
signals, crashes in native code and SIGKILL, and leaves the user's signal handlers alone.
"""

import json
import signal
import subprocess
import sys
import threading
from typing import Any, Self

from slicewright.targets.clocks import Clock, find_clock, restore
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor


class ClockControl:
    """Made only where the user asked for clocks to be set. Leaving it, or `close`, restores them."""

    def __init__(self) -> None:
        self._saved: dict[str, Any] = {}
        self._held: dict[str, float] = {}
        self._names: dict[Clock, list[str]] = {}
        self._guard: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def set(self, processor: Processor, mhz: float) -> None:
        clock = find_clock(processor)
        if clock is None:
            declared = processor.declared
            if mhz == (declared.current_mhz or max(declared.frequencies_mhz, default=None)):
                return  # where it runs anyway
            raise SlicewrightError(
                f"The clock of {processor.name} cannot be set: neither cpufreq nor NVML knows it. "
                "Leave out --set-clocks."
            )
        with self._lock:
            before = dict(self._saved)
            if clock not in self._names:
                state = clock.saved_state()
                self._remember(state | self._saved)
                self._names[clock] = list(state)
            if any(self._held.get(name) != mhz for name in self._names[clock]):
                try:
                    clock.set(mhz)
                except SlicewrightError:
                    self._undo_refused(clock, before)
                    raise
                self._held.update(dict.fromkeys(self._names[clock], mhz))

    def close(self) -> None:
        with self._lock:
            failures = _restore_all(self._saved)
            if self._guard is not None:
                self._guard.communicate("{}\n")
            self._saved, self._held, self._names, self._guard = {}, {}, {}, None
        if failures:
            raise SlicewrightError(f"A clock could not be restored. {' '.join(failures)}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _remember(self, saved: dict[str, Any]) -> None:
        if self._guard is None:
            self._guard = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
            assert self._guard.stdout is not None
            self._guard.stdout.readline()  # its start would disturb the first measurement
        assert self._guard.stdin is not None
        print(json.dumps(saved), file=self._guard.stdin, flush=True)
        self._saved = saved

    def _undo_refused(self, clock: Clock, before: dict[str, Any]) -> None:
        """What refused to be set will refuse to be restored, and that error would hide the first."""
        _restore_all({name: state for name, state in self._saved.items() if name not in before})
        self._remember(before)
        for name in self._names.pop(clock):
            self._held.pop(name, None)


def _restore_all(saved: dict[str, Any]) -> list[str]:
    failures = []
    for name, state in saved.items():
        try:
            restore(name, state)
        except Exception as error:  # one failure must not leave the other clocks set
            was = "unlocked" if state is None else f"limited to {state[0]}-{state[1]} kHz"
            failures.append(f"{name} was {was}: {error}.")
    return failures


def _guard() -> None:
    """Each line replaces what is to be restored when the pipe closes."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager signals the whole group
    print("ready", flush=True)
    saved = {}
    for line in sys.stdin:
        saved = json.loads(line)
    for failure in _restore_all(saved):
        print(f"A clock could not be restored. {failure}", file=sys.stderr)


if __name__ == "__main__":
    _guard()
