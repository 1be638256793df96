"""One engine with one model, in a process of its own: reads a request a line and answers in JSON.

`python -m networks.worker ENGINE PREPARED INPUTS EXPECTED`
"""

import ctypes
import gc
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from networks.arrays import error_over_peak, load_arrays
from networks.engines import ENGINES

_PR_SET_PDEATHSIG = 1


class Session:
    def __init__(self, engine: str, prepared: Path, inputs: Path, expected: Path) -> None:
        self._engine = ENGINES[engine]
        self._prepared = prepared
        self._inputs = load_arrays(inputs)
        self._expected = expected
        self._outputs: list[np.ndarray] = []

    def load(self) -> dict[str, float]:
        """Load, importing included, and run, since engines leave work to the first run."""
        names = json.loads(self._expected.read_bytes())
        start = time.perf_counter()
        self._run = self._engine.load(self._prepared, len(os.sched_getaffinity(0)), names)
        loaded = time.perf_counter()
        self._outputs = self._run(self._inputs)
        first_run = time.perf_counter() - loaded
        error = self._error()
        _forget_peak_memory()
        self._run(self._inputs)  # the peers' memory pools settle in the second run
        return {"load_seconds": loaded - start, "first_run_seconds": first_run, "error": error}

    def round(self, seconds: float) -> list[float]:
        """Time runs for about `seconds`. The first refills the caches, and counts only if alone."""
        times: list[float] = []
        while sum(times) < seconds:
            start = time.perf_counter()
            self._outputs = self._run(self._inputs)
            times.append(time.perf_counter() - start)
        return times[1:] or times

    def finish(self) -> dict[str, float]:
        """The last result is checked too, for engines that reuse their memory between runs."""
        peak = _peak_memory()
        return {"peak_bytes": peak, "error": self._error()}

    def _error(self) -> float:
        return error_over_peak(self._outputs, list(load_arrays(self._expected).values()))


def _forget_peak_memory() -> None:
    """Hand back what loading has freed, and start the kernel's high-water mark again."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def _peak_memory() -> int:
    """Resident bytes, mapped files and the interpreter included."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) << 10


def main() -> None:
    # A worker is stopped between its rounds, and would otherwise outlive a benchmark that is killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # some engines print
    session = Session(sys.argv[1], *map(Path, sys.argv[2:]))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        answer: dict[str, Any]
        try:
            answer = {"value": getattr(session, method)(*arguments)}
        except Exception as error:
            answer = {"failure": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
