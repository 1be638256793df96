"""Runs a bundle's CUDA kernels. Each range of launches becomes a CUDA graph, which later runs replay."""

import ctypes
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from slicewright.pipeline.bundle.device_library import DeviceLibrary, open_library
from slicewright.pipeline.bundle.gpu_record import GpuRecord, Launch
from slicewright.pipeline.runtime.cuda import driver
from slicewright.pipeline.runtime.cuda.modules import Modules
from slicewright.pipeline.runtime.device_program import DeviceProgram
from slicewright.targets.processor import Processor

_SPARE_GRAPHS = 64  # that an arena keeps for slices, beside one for each unit
_LONGEST_SPIN = 1e-3  # seconds


def load_program(folder: Path, record: GpuRecord) -> DeviceProgram:
    library = open_library(folder, record)
    driver.driver()
    return DeviceProgram(library, record.supported, InstalledProgram)


class Stream:
    def __init__(self, device: driver.Device) -> None:
        self.device = device
        with device:
            self.handle = device.get("cuStreamCreate", driver.STREAM_NON_BLOCKING)
            self._alarm = device.get("cuEventCreate", driver.EVENT_BLOCKING_SYNC)
        device.release_with(self, "cuEventDestroy_v2", self._alarm)
        self._destroy = device.release_with(self, "cuStreamDestroy_v2", self.handle)
        self._events: list[int] = []
        self._recorded = 0
        self._last_wait = 0.0

    def copy(self, function: str, target: int, source: int, size: int) -> None:
        with self.device:
            self.device.call(function, target, source, size, self.handle)
            self.device.call("cuStreamSynchronize", self.handle)

    def submit(self, arena: "Arena", first: int, end: int, timed: bool) -> Callable[[], float]:
        if first == end:
            return lambda: 0.0
        with self.device:
            return self.replay(arena.graph(first, end), timed)

    def replay(self, graph: "Graph", timed: bool) -> Callable[[], float]:
        """The device's context must be current."""
        before = self._record() if timed else None
        self.device.call("cuGraphLaunch", graph.handle, self.handle)
        after = self._record() if timed else None

        def seconds() -> float:
            with self.device:
                return self.device.get("cuEventElapsedTime", before, after) / 1e3

        return seconds

    def wait(self) -> None:
        """Spinning wakes soonest but holds a core that others could use, so long work is slept through."""
        self._recorded, began = 0, time.perf_counter()
        with self.device:
            if self._last_wait > _LONGEST_SPIN:
                self.device.call("cuEventRecord", self._alarm, self.handle)
                self.device.call("cuEventSynchronize", self._alarm)
            else:
                self.device.call("cuStreamSynchronize", self.handle)
        self._last_wait = time.perf_counter() - began

    def close(self) -> None:
        self._destroy()
        self.handle = None  # a run after this uses the default stream, not one that is gone

    def _record(self) -> int:
        if self._recorded == len(self._events):
            self._events.append(self.device.get("cuEventCreate", 0))
            self.device.release_with(self, "cuEventDestroy_v2", self._events[-1])
        event = self._events[self._recorded]
        self._recorded += 1
        self.device.call("cuEventRecord", event, self.handle)
        return event


class InstalledProgram:
    def __init__(self, library: DeviceLibrary, processor: Processor) -> None:
        self.table, self.device = library.table, driver.device(processor.device)
        weights = np.frombuffer(library.weights, np.uint8)
        with self.device:
            self.modules = Modules(self.device, library)
            self.weights = self.device.allocate(self, weights.size, "the model's weights")
        Stream(self.device).copy("cuMemcpyHtoDAsync_v2", self.weights, weights.ctypes.data, weights.size)

    def new_arena(self) -> "Arena":
        return Arena(self)

    def new_queue(self) -> Stream:
        return Stream(self.device)


class Arena:
    def __init__(self, installed: InstalledProgram) -> None:
        self.installed, self._device = installed, installed.device
        self._stream = Stream(self._device)
        with self._device:
            self.address = self._device.allocate(self, installed.table.arena_bytes, "a request's tensors")
        self._pinned = np.empty(0, np.uint8)
        self._graphs: OrderedDict[tuple[int, int], Graph] = OrderedDict()

    def staging(self, size: int) -> np.ndarray:
        """Pinned, so that the copy engine reads it directly."""
        if size > len(self._pinned):
            with self._device:
                address = self._device.get("cuMemHostAlloc", size, 0)
            memory: Any = (ctypes.c_uint8 * size).from_address(address)
            self._device.release_with(memory, "cuMemFreeHost", address)
            self._pinned = np.frombuffer(memory, np.uint8)
        return self._pinned[:size]

    def upload(self, offset: int, staged: np.ndarray) -> None:
        self._stream.copy("cuMemcpyHtoDAsync_v2", self.address + offset, staged.ctypes.data, staged.size)

    def download(self, offset: int, staged: np.ndarray) -> None:
        self._stream.copy("cuMemcpyDtoHAsync_v2", staged.ctypes.data, self.address + offset, staged.size)

    def graph(self, first: int, end: int) -> "Graph":
        """The least recently used graphs are dropped; the driver lets one that is running finish."""
        graph = self._graphs.pop((first, end), None) or Graph(self, self.installed.table.launches[first:end])
        self._graphs[first, end] = graph
        if len(self._graphs) > len(self.installed.table.starts) + _SPARE_GRAPHS:
            self._graphs.popitem(last=False)
        return graph


class Graph:
    """Launches in a chain. It is built node by node: a stream capture breaks on other threads' CUDA calls."""

    def __init__(self, arena: Arena, launches: Sequence[Launch]) -> None:
        installed, device = arena.installed, arena.installed.device
        bases = {"arena": arena.address, "weights": installed.weights}
        template = device.get("cuGraphCreate", 0)
        try:
            previous: list[int] = []
            for launch in launches:
                addresses = [ctypes.c_uint64(bases[space] + offset) for space, offset, _ in launch.arguments]
                pointers = (ctypes.c_void_p * len(addresses))(*map(ctypes.addressof, addresses))
                function = installed.modules.functions[launch.symbol]
                node = driver.KernelNode(
                    function, launch.blocks, 1, 1, launch.threads, 1, 1, 0, pointers, None
                )
                after = (ctypes.c_void_p * 1)(*previous) if previous else None
                previous = [device.get("cuGraphAddKernelNode", template, after, len(previous), node)]
            self.handle = device.get("cuGraphInstantiateWithFlags", template, 0)
        finally:
            device.call("cuGraphDestroy", template)
        device.release_with(self, "cuGraphExecDestroy", self.handle)
