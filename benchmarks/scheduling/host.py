"""Helper processes on one core: one takes half of its time, and one notes when the host stalls it."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

_SLOWING = """
import time
print(flush=True)
while True:
    end = time.perf_counter() + 5e-4
    while time.perf_counter() < end: pass
    if {rests}: time.sleep(5e-4)
"""
_WATCHING = """
import time
print(flush=True)
while True:
    before = time.perf_counter()
    time.sleep(2e-3)
    if (after := time.perf_counter()) - before > 4e-3: print(before, after, flush=True)
"""


@cache
def may_use_real_time() -> bool:
    attempt = "import os; os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))"
    return subprocess.run([sys.executable, "-S", "-c", attempt], capture_output=True).returncode == 0


def stolen_seconds() -> float:
    """How long, so far, the host of a virtual machine has kept its cores waiting, all added up."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def slowed(core: int, above_all: bool = False) -> contextlib.AbstractContextManager:
    """A competitor for the core. `above_all`, it slows real-time threads too, as throttling would."""
    return _helper(_SLOWING.format(rests=above_all), core, above_all)


@contextlib.contextmanager
def traced_stalls(cores: Sequence[int]) -> Iterator[list[tuple[float, float]]]:
    """Filled at the end with the spans in which a thread of the highest priority woke over 2 ms late."""
    stalls: list[tuple[float, float]] = []
    with contextlib.ExitStack() as stack:
        watchers = [
            stack.enter_context(_helper(_WATCHING, core, True)) for core in cores if may_use_real_time()
        ]
        yield stalls
        for watcher in watchers:
            watcher.kill()
            stalls += [(float(line.split()[0]), float(line.split()[1])) for line in watcher.stdout]


@contextlib.contextmanager
def _helper(program: str, core: int, above_all: bool) -> Iterator[subprocess.Popen]:
    with subprocess.Popen([sys.executable, "-S", "-c", program], stdout=subprocess.PIPE) as process:
        try:
            os.sched_setaffinity(process.pid, {core})
            process.stdout.readline()
            if above_all:
                os.sched_setscheduler(process.pid, os.SCHED_FIFO, os.sched_param(90))
            yield process
        finally:
            process.kill()
