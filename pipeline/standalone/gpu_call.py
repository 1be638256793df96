"""Calls a stand-alone CUDA or OpenCL kernel on host arrays. No TVM is imported here."""

import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from slicewright.pipeline.bundle.device_library import DeviceLibrary
from slicewright.pipeline.bundle.gpu_record import ALIGNMENT, GpuRecord
from slicewright.pipeline.runtime.backend import Program, open_program
from slicewright.pipeline.standalone.description import Description
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Kind, Processor

# A zip archive starts with a member's header and ends with a record of 22 bytes.
_FIRST, _LAST, _LAST_BYTES = b"PK\x03\x04", b"PK\x05\x06", 22


def open_kernel(
    library: bytes, description: Description, processor: Processor | None
) -> Callable[[Sequence[np.ndarray | None]], float]:
    """The function fills the outputs, and gives the seconds of the launches without the copies."""
    try:
        archive = library[library.index(_FIRST) : library.rindex(_LAST) + _LAST_BYTES]
        DeviceLibrary(archive)
    except ValueError as error:
        raise SlicewrightError("The kernel's device code is damaged. Export the kernel again.") from error
    program = _open_archive(description.target, archive)
    processor = processor or Processor(description.target, description.target)
    memory, executor, lock = program.new_memory(processor), program.new_executor(processor), threading.Lock()

    def call(arrays: Sequence[np.ndarray | None]) -> float:
        pairs = zip(description.arguments, arrays, strict=True)
        given = [(argument, array) for argument, array in pairs if array is not None]
        seconds = np.zeros(2)
        with lock:
            for argument, array in given:
                if argument.role == "input":
                    memory.write(argument.name, array)
            executor.run(memory, len(arrays) - len(given), 2, seconds=seconds)  # no filters: no first unit
            for argument, array in given:
                if argument.role == "output":
                    array[...] = memory.read(argument.name)
        return float(seconds.sum())

    return call


def _open_archive(kind: Kind, archive: bytes) -> Program:
    """As a model of two units with no weights. A program needs its files only while it is opened."""
    record = GpuRecord(
        library="archive",
        archive=(0, len(archive)),
        weights="weights",
        supported=[True, True],
        weight_bytes=[0, 0],
        memory_bytes=0,
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, record.library).write_bytes(archive)
        Path(folder, record.weights).write_bytes(bytes(ALIGNMENT))
        return open_program(kind, Path(folder), record)
