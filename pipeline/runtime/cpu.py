"""Runs a bundle's CPU libraries through their C interface, `native/driver.h`."""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import c_int32, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from slicewright.pipeline.bundle.cpu_record import VERSION, CpuRecord, slice_symbol
from slicewright.pipeline.bundle.manifest import BundleError
from slicewright.pipeline.runtime import pages
from slicewright.pipeline.runtime.backend import StopFlag
from slicewright.targets.cpu import INSTRUCTION_SETS, runs_here
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor


class _Request(ctypes.Structure):
    _fields_ = (
        ("arena", c_void_p),
        ("weights", c_void_p),
        ("stopped", c_int64),
        ("lanes", c_int64),
        ("left", c_uint64 * 256),
        ("shares_core", c_int64),
    )


class CpuMemory:
    def __init__(self, record: CpuRecord, weights: np.ndarray) -> None:
        self._record, self._weights = record, weights
        self._arena = pages.allocate(record.memory_bytes)
        self._arrays: dict[str, np.ndarray] = {}
        self._request = _Request(self._arena.ctypes.data, weights.ctypes.data)
        self.address = ctypes.addressof(self._request)

    def write(self, name: str, array: np.ndarray) -> None:
        self._array(name)[...] = array

    def read(self, name: str) -> np.ndarray:
        return self._array(name).copy()

    def share_core(self, shares: bool) -> None:
        """Whether its runs offer their core, between tasks, to threads that have woken."""
        self._request.shares_core = shares

    def reset(self) -> None:
        self._request.stopped = 0

    def use_weights(self, weights: np.ndarray) -> None:
        self._weights, self._request.weights = weights, weights.ctypes.data

    def _array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            tensor = self._record.tensors[name]
            dtype = np.dtype(tensor.view.dtype)
            strides = [stride * dtype.itemsize for stride in tensor.view.strides]
            self._arrays[name] = np.ndarray(tensor.view.shape, dtype, self._arena, tensor.offset, strides)
        return self._arrays[name]


class CpuExecutor:
    def __init__(self, library: ctypes.CDLL, record: CpuRecord, cores: tuple[int, ...]) -> None:
        self._library, self._record = library, record
        self._scratch = pages.allocate(record.scratch_bytes * (len(cores) + 1))
        start = _declare(library.slicewright_open, c_void_p, c_void_p, c_int32, c_void_p, c_int64)
        numbers = (c_int32 * len(cores))(*cores)
        self._pool = start(numbers, len(cores), self._scratch.ctypes.data, record.scratch_bytes)
        if not self._pool:
            raise SlicewrightError(f"The system refused to start {len(cores)} threads. Use fewer cores.")
        self._close = weakref.finalize(self, _declare(library.slicewright_close, None, c_void_p), self._pool)
        self._close.atexit = False  # a daemon thread may still be in a run
        self._run = _declare(
            library.slicewright_run, c_int64, c_void_p, c_void_p, c_int64, c_int64, c_void_p, c_void_p
        )
        self._slices: dict[tuple[int, int], Any] = {}

    def run(
        self,
        memory: Any,
        start: int,
        end: int,
        stop: StopFlag | None = None,
        seconds: np.ndarray | None = None,
    ) -> int:
        if not self._close.alive:
            raise SlicewrightError("This model has been closed.")
        if stop is None and seconds is None and (function := self._slice(start, end)):
            reached = function(self._pool, memory.address)
        else:
            flag = None if stop is None else ctypes.addressof(stop)
            times = None if seconds is None else seconds.ctypes.data
            reached = self._run(self._pool, memory.address, start, end, flag, times)
        if reached < 0:
            raise IndexError(
                f"An index is out of range in or after layer {self._record.unit_names[~reached]!r}."
            )
        return reached

    def close(self) -> None:
        self._close()

    def _slice(self, start: int, end: int) -> Callable[[int, int], int] | None:
        if (start, end) not in self._slices:
            try:
                function = self._library[slice_symbol(start, end)]
            except (AttributeError, UnicodeError):  # the loader's complaint holds the path, in any encoding
                function = None
            self._slices[start, end] = function and _declare(function, c_int64, c_void_p, c_void_p)
        return self._slices[start, end]


class CpuProgram:
    def __init__(self, folder: Path, record: CpuRecord) -> None:
        self._record = record
        try:
            self._libraries = {
                name: ctypes.CDLL(str((folder / file).absolute())) for name, file in record.libraries.items()
            }
        except OSError as error:
            raise BundleError(f"The code in {folder} cannot be loaded on this machine: {error}") from error
        self._weights = pages.read_shared(folder / record.weights)

    def supports(self, unit: int) -> bool:
        return self._record.supported[unit]

    def new_memory(self, processor: Processor) -> CpuMemory:
        return CpuMemory(self._record, self._weights)

    def new_executor(self, processor: Processor) -> CpuExecutor:
        library = self._libraries.get(processor.name) or next(iter(self._libraries.values()))
        return CpuExecutor(library, self._record, processor.cores)


def load_program(folder: Path, record: CpuRecord) -> CpuProgram:
    if record.version > VERSION:
        raise BundleError(
            f"{folder} holds CPU code of format version {record.version}, newer than version {VERSION}, "
            "which this Slicewright reads. Upgrade Slicewright, or compile the model again."
        )
    isa = INSTRUCTION_SETS.get(record.instruction_set)
    if isa is None or not runs_here(isa):
        raise BundleError(
            f"{folder} was compiled for {record.instruction_set}, which this CPU lacks. "
            "Compile it again on this machine, or for it with a --platform file."
        )
    return CpuProgram(folder, record)


def _declare(function: Any, result: Any, *arguments: Any) -> Any:
    function.restype, function.argtypes = result, arguments
    return function
