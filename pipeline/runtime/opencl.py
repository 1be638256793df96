"""Runs a bundle's OpenCL kernels through pyopencl."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from slicewright.pipeline.bundle.device_library import DeviceLibrary, open_library
from slicewright.pipeline.bundle.gpu_record import ALIGNMENT, GpuRecord
from slicewright.pipeline.runtime.device_program import DeviceError, DeviceProgram
from slicewright.pipeline.runtime.pocl import name_unknown_cpu
from slicewright.targets.cache import cache_folder, read_entry, write_entry
from slicewright.targets.devices import opencl_devices
from slicewright.targets.processor import Processor

try:
    import pyopencl as cl
    from pyopencl.characterize import has_src_build_cache
except ImportError as error:
    raise DeviceError(
        "The opencl target needs pyopencl: install Slicewright with its `opencl` extra."
    ) from error


def load_program(folder: Path, record: GpuRecord) -> DeviceProgram:
    return DeviceProgram(open_library(folder, record), record.supported, InstalledProgram)


@cache
def context(index: int) -> Any:
    """One for each device, which all models share."""
    devices = opencl_devices() or []
    if index >= len(devices):
        raise DeviceError(
            f"There is no OpenCL device {index}: this machine has {len(devices)}. "
            "Install the device's OpenCL driver; `slicewright targets` lists what is found."
        )
    name_unknown_cpu(devices[index])
    return cl.Context([devices[index]])


def build(index: int, source: str, *options: str) -> Any:
    """The result is kept on disk, by the driver or else in the cache, so only the first start compiles."""
    device = context(index).devices[0]
    exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    flags = [*options, *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        if has_src_build_cache(device):
            return cl.Program(context(index), source).build(flags)
        return _build_cached(context(index), source, flags)


def _build_cached(shared: Any, source: str, flags: list[str]) -> Any:
    """In place of pyopencl's cache, which hands a damaged binary to the driver."""
    device = shared.devices[0]
    identity = (device.platform.version, device.name, device.version, device.driver_version, flags, source)
    name = hashlib.sha256(ascii(identity).encode()).hexdigest()
    with suppress(OSError, cl.Error):  # a driver may refuse a binary that it made before an update
        if binary := read_entry(cache_folder("opencl") / name):
            return cl.Program(shared, [device], [binary]).build(flags)
    no_folder: Any = False
    program = cl.Program(shared, source).build(flags, cache_dir=no_folder)
    with suppress(OSError, cl.Error):
        write_entry(cache_folder("opencl") / name, bytes(program.binaries[0]))
    return program


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except cl.MemoryError as error:
        raise DeviceError(f"{name} is out of memory. Free some, or compile for a smaller batch.") from error
    except cl.Error as error:
        raise DeviceError(f"{name} failed: {str(error)[:600]}") from error


class InstalledProgram:
    def __init__(self, library: DeviceLibrary, processor: Processor) -> None:
        self.table, self.name = library.table, processor.name
        with _explained(self.name):
            self.context = context(processor.device)
            self.device = self.context.devices[0]
            self._check_limits(max(len(library.weights), self.table.arena_bytes))
            source = library.preamble + "".join(library.sources.values())
            self.program: Any = build(processor.device, source) if library.sources else None
            self._check_work_groups()
            flags = cl.mem_flags.READ_ONLY
            self.weights = cl.Buffer(self.context, flags, len(library.weights))
            cl.enqueue_copy(
                cl.CommandQueue(self.context), self.weights, np.frombuffer(library.weights, np.uint8)
            )

    def new_arena(self) -> "_Arena":
        with _explained(self.name):
            return _Arena(self)

    def new_queue(self) -> "_Queue":
        with _explained(self.name):
            return _Queue(self)

    def _check_limits(self, largest: int) -> None:
        if largest > self.device.max_mem_alloc_size:
            raise DeviceError(
                f"{self.name} is out of memory: the model needs a buffer of {largest / 1e6:,.0f} MB, and the "
                f"device allows {self.device.max_mem_alloc_size / 1e6:,.0f} MB. Compile for a smaller batch."
            )
        if self.device.mem_base_addr_align > 8 * ALIGNMENT:
            raise DeviceError(
                f"{self.name} needs buffers aligned to more than {ALIGNMENT} bytes, which is not supported."
            )

    def _check_work_groups(self) -> None:
        for symbol, threads in {launch.symbol: launch.threads for launch in self.table.launches}.items():
            kernel = cl.Kernel(self.program, symbol)
            most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)
            if threads > most:
                raise DeviceError(
                    f"{self.name} allows {most} threads in a work-group, and the bundle needs {threads}. "
                    "Compile the model on the machine that has this device."
                )


class _Arena:
    """Each launch has a kernel object of its own, whose arguments are set once."""

    def __init__(self, installed: InstalledProgram) -> None:
        self._installed, self._name = installed, installed.name
        self._queue = cl.CommandQueue(installed.context)
        self._buffer = cl.Buffer(installed.context, cl.mem_flags.READ_WRITE, installed.table.arena_bytes)
        # Drivers allocate at the first use, which is when they notice that they cannot.
        self.upload(0, np.zeros(4, np.uint8))
        self._staging = np.empty(0, np.uint8)
        parents = {"arena": self._buffer, "weights": installed.weights}
        regions = {region for launch in installed.table.launches for region in launch.arguments}
        self._parts = {region: parents[region[0]].get_sub_region(*region[1:]) for region in regions}
        self.launches = []
        for launch in installed.table.launches:
            kernel = cl.Kernel(installed.program, launch.symbol)
            for position, region in enumerate(launch.arguments):
                kernel.set_arg(position, self._parts[region])
            self.launches.append((kernel, (launch.blocks * launch.threads,), (launch.threads,)))

    def staging(self, size: int) -> np.ndarray:
        if size > len(self._staging):
            self._staging = np.empty(size, np.uint8)
        return self._staging[:size]

    def upload(self, offset: int, staged: np.ndarray) -> None:
        with _explained(self._name):
            cl.enqueue_copy(self._queue, self._buffer, staged, dst_offset=offset)
            self._queue.finish()  # a blocking write only promises that the host's bytes have been taken

    def download(self, offset: int, staged: np.ndarray) -> None:
        with _explained(self._name):
            cl.enqueue_copy(self._queue, staged, self._buffer, src_offset=offset)


class _Queue:
    def __init__(self, installed: InstalledProgram) -> None:
        self._name = installed.name
        self._queue = cl.CommandQueue(
            installed.context, properties=cl.command_queue_properties.PROFILING_ENABLE
        )
        self._last: Any = None

    def submit(self, arena: _Arena, first: int, end: int, timed: bool) -> Callable[[], float]:
        with _explained(self._name):
            events = [
                cl.enqueue_nd_range_kernel(self._queue, *launch) for launch in arena.launches[first:end]
            ]
        if not events:
            return lambda: 0.0
        self._last = events[-1]
        return lambda: (events[-1].profile.end - events[0].profile.start) * 1e-9

    def wait(self) -> None:
        with _explained(self._name):
            self._queue.finish()
            if self._last is not None:
                self._last.wait()  # unlike `finish`, this reports a kernel that failed

    def close(self) -> None:
        """Nothing is in flight between runs, and pyopencl releases the queue."""
