"""What the runtime asks of each kind of processor.

A `Program` is one model's code and weights for one kind, loaded once and shared. A `Memory` holds one
request's tensors in that kind's layout. An `Executor` is a processor's threads, stream or sessions.
"""

import ctypes
from typing import Protocol

import numpy as np

from slicewright.targets.processor import Processor

StopFlag = ctypes.c_int32  # any thread sets its value to 1 to ask a run to return early


class Memory(Protocol):
    """Planned for the units in order: a tensor stays valid until the last unit that reads it has run.

    Running a later range of units may overwrite anything that is not live across that range's start.
    """

    def write(self, name: str, array: np.ndarray) -> None:
        """Copy in an input or output of a unit, given in ONNX's axis order with any strides."""

    def read(self, name: str) -> np.ndarray:
        """A new C-ordered array."""

    def reset(self) -> None:
        """Forget a unit that was stopped midway, before the memory serves another request."""


class Executor(Protocol):
    """Runs one call at a time, from any thread, and uses no CPU between calls."""

    def run(
        self,
        memory: Memory,
        start: int,
        end: int,
        stop: StopFlag | None = None,
        seconds: np.ndarray | None = None,
    ) -> int:
        """Run units `start` to `end - 1`, and return the first that has not finished: `end` unless stopped.

        A CPU executor can stop inside a unit. The memory keeps its progress, and the next run that starts at
        that unit, on any executor of the same program, goes on from there. Other kinds stop between units.
        The time spent in unit `i` is added to `seconds[i]`, a float64 array over all units.
        Raises `IndexError` for an index tensor that is out of range.
        """

    def close(self) -> None: ...


class Program(Protocol):
    def supports(self, unit: int) -> bool: ...

    def new_memory(self, processor: Processor) -> Memory:
        """CPU processors can all use one memory, so a hand-over between them copies nothing."""

    def new_executor(self, processor: Processor) -> Executor: ...
