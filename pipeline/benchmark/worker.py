"""One engine with one model, in a process of its own. It reads pickled requests, and answers alike."""

import ctypes
import gc
import os
import pickle
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from slicewright.pipeline.benchmark.engines import Load

_PR_SET_PDEATHSIG = 1


class Session:
    def load(self, load: Load, arguments: tuple[Path, int, list[str]], inputs: Any) -> dict[str, float]:
        """Load, importing included, and run, since engines leave work to the first run."""
        start = time.perf_counter()
        self._run, self._inputs = load(*arguments), inputs
        loaded = time.perf_counter()
        self._outputs = self._run(inputs)
        return {"load_seconds": loaded - start, "first_run_seconds": time.perf_counter() - loaded}

    def settle(self) -> None:
        """Hand back what loading has freed, and start the kernel's high-water mark again."""
        gc.collect()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        with suppress(OSError):  # some kernels lack it, and the peak then includes loading
            Path("/proc/self/clear_refs").write_text("5")
        self._run(self._inputs)  # the peers' memory pools settle in the second run

    def round(self, seconds: float) -> list[float]:
        """Time runs for about `seconds`. The first refills the caches, and counts only if alone."""
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while not times or time.perf_counter() < deadline:
            start = time.perf_counter()
            self._outputs = self._run(self._inputs)
            times.append(time.perf_counter() - start)
        return times[1:] or times

    def outputs(self) -> list[Any]:
        return self._outputs

    def peak_memory(self) -> int:
        """Resident bytes, mapped files and the interpreter included."""
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        return int(status["VmHWM"].split()[0]) << 10


def main() -> None:
    # A worker is stopped between its rounds, and would otherwise outlive a benchmark that is killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # some engines print
    session = Session()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        answer: tuple[str | None, Any]
        try:
            answer = None, getattr(session, method)(*arguments)
        except Exception as error:
            answer = f"{type(error).__name__}: {error}", None
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main()
