"""The C runtime's programs, memories and executors, which are alike for every kind of processor.

A `Program` is one model's code and weights for one kind, loaded once and shared. A `Memory` holds one
request's tensors in that kind's layout. An `Executor` runs a program on one processor.
"""

import ctypes
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from slicewright.pipeline.runtime.binding import CProcessor, CRequest, CView, Handle, c_name, failure, runtime
from slicewright.pipeline.runtime.tensors import CTensors, address_of, from_view
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Kind, Processor

StopFlag = ctypes.c_int32  # any thread sets its value to 1 to ask a run to return early


class Memory:
    """Planned for the units in order: a tensor stays valid until the last unit that reads it has run.

    Running a later range of units may overwrite anything that is not live across that range's start.
    """

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self._held: dict[str | None, object] = {}  # what the C runtime may still read

    def write(self, name: str, array: np.ndarray) -> None:
        """Copy in an input or output of a unit, given in ONNX's axis order with any strides."""
        tensors = CTensors({name: array})
        if not runtime().sw_write_memory(self.handle.address, tensors.array):
            raise failure()
        self._held[name] = tensors

    def read(self, name: str) -> np.ndarray:
        """A new C-ordered array."""
        view = CView()
        if not runtime().sw_view_memory(self.handle.address, c_name(name), view):
            raise failure()
        return from_view(view)

    @cached_property
    def request(self) -> CRequest:
        """Only for a kind that runs on the driver, as are the next two."""
        return runtime().sw_cpu_request(self.handle.address).contents

    def share_core(self, shares: bool) -> None:
        """Whether its runs offer their core, between tasks, to threads that have woken."""
        self.request.shares_core = shares

    def use_weights(self, weights: np.ndarray) -> None:
        self._held[None], self.request.weights = weights, weights.ctypes.data

    def time_launches(self, first: int, end: int, repeats: int) -> float:
        """Only for a device: the seconds of those launches, repeated back to back."""
        if (seconds := runtime().sw_time_launches(self.handle.address, first, end, repeats)) < 0:
            raise failure()
        return seconds


class Executor:
    """Runs calls from any threads, and uses no CPU between them."""

    def __init__(self, handle: Handle) -> None:
        self._handle: Handle | None = handle
        self._run = runtime().sw_run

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
        if (handle := self._handle) is None:
            raise SlicewrightError("This model has been closed.")
        flag = None if stop is None else ctypes.addressof(stop)
        times = None if seconds is None else address_of(seconds)
        reached = self._run(handle.address, memory.handle.address, start, end, flag, times)
        if reached < 0:
            raise failure()
        return reached

    def close(self) -> None:
        """A run that has begun finishes first."""
        self._handle = None


class Program:
    def __init__(self, handle: Handle) -> None:
        self.handle = handle

    def refusal(self, processor: Processor, unit: int) -> str | None:
        """Why the processor cannot run the unit, if it cannot."""
        return (
            None if runtime().sw_accepts(self.handle.address, _described(processor), unit) else str(failure())
        )

    def new_memory(self, processor: Processor) -> Memory:
        """CPU processors can all use one memory, so a hand-over between them copies nothing."""
        address = runtime().sw_new_memory(self.handle.address, processor.device)
        return Memory(Handle(address, runtime().sw_free_memory, self.handle))

    def new_executor(self, processor: Processor, threads: int | None = None) -> Executor:
        address = runtime().sw_new_executor(self.handle.address, _described(processor, threads))
        return Executor(Handle(address, runtime().sw_free_executor, self.handle))


def open_program(kind: Kind, folder: Path, record: BaseModel) -> Program:
    """Code that belongs to no bundle."""
    draft = open_draft(folder, record)
    address = runtime().sw_draft_program(draft.address, kind.encode())
    return Program(Handle(address, runtime().sw_close_program, draft))


def open_draft(folder: Path, record: BaseModel) -> Handle:
    """A record that is in no manifest. The files that it names are in `folder`, and have no checksums."""
    address = runtime().sw_open_draft(os.fsencode(folder.absolute()), record.model_dump_json().encode())
    return Handle(address, runtime().sw_close_draft)


def _described(processor: Processor, threads: int | None = None) -> CProcessor:
    count = len(processor.cores)
    cores: Any = (ctypes.c_int32 * count)(*processor.cores)
    provider = processor.provider.encode() if processor.provider else None
    threads = min(threads, count) if threads else processor.threads
    return CProcessor(processor.name.encode(), provider, cores, count, threads, processor.device)
