"""Starting the benchmark's other processes on given cores, and talking to workers."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any


class EngineFailure(Exception):
    """An engine cannot run a model. It is reported, and the others go on."""


@contextmanager
def pinned(cores: Sequence[int]) -> Iterator[None]:
    """Keep this thread on `cores`. Processes started meanwhile stay there."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def last_words(output: str, code: int) -> str:
    """Why a process ended."""
    last_line = output.strip().rpartition("\n")[2]
    return f"killed by {signal.Signals(-code).name}" if code < 0 else last_line or f"exit code {code}"


class Worker:
    """Runs only while it is asked something, so its spinning threads take no time from the next engine."""

    def __init__(self, cores: Sequence[int]) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        # NumPy's BLAS is not used, and would start threads that spin.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
        with pinned(cores):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker"],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
            )

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of the worker's `Session`."""
        assert self._process.stdin and self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            failure, value = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            code = self._process.wait()
            self._log.seek(0)
            raise EngineFailure(last_words(self._log.read(), code)) from None
        self._process.send_signal(signal.SIGSTOP)
        if failure:
            raise EngineFailure(" ".join(failure.split()))
        return value

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._log, self._process:
            pass
