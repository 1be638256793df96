"""Runs a launch table on a device with memory of its own. CUDA and OpenCL each supply the three protocols."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from slicewright.pipeline.bundle.device_library import DeviceLibrary
from slicewright.pipeline.bundle.gpu_record import STATUS_BYTES, LaunchTable
from slicewright.pipeline.runtime.backend import Memory, StopFlag
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor

# Waiting for the device idles it for some microseconds, so units this short in all are queued together.
_BATCH_SECONDS = 3e-4


class DeviceError(SlicewrightError):
    """A GPU or an OpenCL device cannot run this bundle. The other processors still can."""


class Arena(Protocol):
    """One request's device memory. Copies go through host memory that the device can reach, and wait."""

    def staging(self, size: int) -> np.ndarray:
        """`size` bytes, valid until the next call."""

    def upload(self, offset: int, staged: np.ndarray) -> None: ...

    def download(self, offset: int, staged: np.ndarray) -> None: ...


class Queue(Protocol):
    def submit(self, arena: Any, first: int, end: int, timed: bool) -> Callable[[], float]:
        """Queue launches. If `timed`, the function gives their seconds, just after the next `wait`."""

    def wait(self) -> None: ...

    def close(self) -> None: ...


class InstalledProgram(Protocol):
    """A library's code and weights on one device."""

    def new_arena(self) -> Arena: ...

    def new_queue(self) -> Queue: ...


class DeviceMemory:
    def __init__(self, table: LaunchTable, arena: Arena) -> None:
        self._tensors, self.arena = table.tensors, arena
        self._lock = threading.Lock()  # of the staging memory
        self._clear_status()

    def write(self, name: str, array: np.ndarray) -> None:
        with self._lock:
            staged, tensor = self._stage(name)
            np.copyto(tensor, array)
            self.arena.upload(self._tensors[name].offset, staged)

    def read(self, name: str) -> np.ndarray:
        with self._lock:
            staged, tensor = self._stage(name)
            self.arena.download(self._tensors[name].offset, staged)
            return tensor.copy(order="C")

    def reset(self) -> None:
        """No unit is ever left midway."""

    def check_indices(self) -> None:
        with self._lock:
            status = self.arena.staging(STATUS_BYTES)
            self.arena.download(0, status)
            if status.any():
                self._clear_status()
                raise IndexError("An index tensor holds a value that is out of range.")

    def _clear_status(self) -> None:
        status = self.arena.staging(STATUS_BYTES)
        status[:] = 0
        self.arena.upload(0, status)

    def _stage(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Staging memory for a tensor: as bytes, and as an array in ONNX's axis order."""
        view = self._tensors[name].view
        itemsize = np.dtype(view.dtype).itemsize
        staged = self.arena.staging(view.span * itemsize)
        return staged, np.ndarray(view.shape, view.dtype, staged, 0, [s * itemsize for s in view.strides])


class DeviceExecutor:
    def __init__(self, table: LaunchTable, queue: Queue) -> None:
        self._starts, self._queue = table.starts, queue
        self._checks_before = [0]  # how many earlier launches can set the status
        for launch in table.launches:
            self._checks_before.append(
                self._checks_before[-1] + (("arena", 0, STATUS_BYTES) in launch.arguments)
            )
        self._last_seconds = [math.inf] * (len(table.starts) - 1)

    def run(
        self,
        memory: Memory,
        start: int,
        end: int,
        stop: StopFlag | None = None,
        seconds: np.ndarray | None = None,
    ) -> int:
        assert isinstance(memory, DeviceMemory)
        if stop is None and seconds is None:
            self._queue.submit(memory.arena, self._starts[start], self._starts[end], timed=False)
            self._queue.wait()
            reached = end
        else:
            reached = start
            while reached < end and not (stop is not None and stop.value):
                reached = self._run_batch(
                    memory, reached, end, math.inf if stop is None else _BATCH_SECONDS, seconds
                )
        if self._checks_before[self._starts[reached]] > self._checks_before[self._starts[start]]:
            memory.check_indices()
        return reached

    def close(self) -> None:
        self._queue.close()

    def _run_batch(
        self, memory: DeviceMemory, start: int, end: int, budget: float, seconds: np.ndarray | None
    ) -> int:
        """Run and time one unit, and as many more as took no longer than `budget` together the last time."""
        timers: dict[int, Callable[[], float]] = {}
        expected = 0.0
        for unit in range(start, end):
            expected += self._last_seconds[unit]
            if timers and expected > budget:
                break
            timers[unit] = self._queue.submit(
                memory.arena, self._starts[unit], self._starts[unit + 1], timed=True
            )
        self._queue.wait()
        for unit, timer in timers.items():
            self._last_seconds[unit] = timer()
            if seconds is not None:
                seconds[unit] += self._last_seconds[unit]
        return start + len(timers)


class DeviceProgram:
    """Code and weights go to a device once, when it is first used."""

    def __init__(
        self,
        library: DeviceLibrary,
        supported: Sequence[bool],
        install: Callable[[DeviceLibrary, Processor], InstalledProgram],
    ) -> None:
        self.library, self._supported, self._install = library, supported, install
        self._installed: dict[int, InstalledProgram] = {}
        self._spare: dict[int, Arena | None] = {}
        self._lock = threading.Lock()

    def supports(self, unit: int) -> bool:
        return self._supported[unit]

    def new_memory(self, processor: Processor) -> DeviceMemory:
        installed = self.installed(processor)
        return DeviceMemory(
            self.library.table, self._spare.pop(processor.device, None) or installed.new_arena()
        )

    def new_executor(self, processor: Processor) -> DeviceExecutor:
        return DeviceExecutor(self.library.table, self.installed(processor).new_queue())

    def installed(self, processor: Processor) -> InstalledProgram:
        with self._lock:
            if processor.device not in self._installed:
                installed = self._install(self.library, processor)
                # A device with no room for even one request fails now, while the plan can still change.
                self._spare[processor.device] = installed.new_arena()
                self._installed[processor.device] = installed
            return self._installed[processor.device]
