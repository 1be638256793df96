"""Calls a stand-alone CPU kernel through its C interface, `kernel.h`. No TVM is imported here."""

import ctypes
import struct
import tempfile
import time
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_int, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.standalone.description import Description
from slicewright.targets.cache import cache_folder, writing_to
from slicewright.targets.cpu import INSTRUCTION_SETS, runs_here
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor

_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "open": (c_void_p, [c_void_p, c_int32]),
    "run": (c_int, [c_void_p, c_void_p]),
    "close": (None, [c_void_p]),
    "workspace": (c_int64, [c_int32]),
    "begin": (None, [c_void_p, c_void_p]),
}


def load_library(library: bytes) -> ctypes.CDLL:
    """Loads a copy named by its content, for the loader takes a path it has seen for the same code."""
    # The loader kills the process over a file that is cut short. An ELF file ends with its section headers.
    start, size, count = struct.unpack_from("<Q10xHH", library, 0x28)
    if start + size * count > len(library):
        raise SlicewrightError("The kernel's file is cut short. Copy or export it again.")
    cache = cache_folder("kernels")
    with writing_to(cache), tempfile.TemporaryDirectory(dir=cache) as folder:
        name = write_hashed(Path(folder), "kernel", ".so", [library])
        try:
            loaded = ctypes.CDLL(str(Path(folder, name)))
        except OSError as error:
            raise SlicewrightError(f"The kernel cannot be loaded on this machine: {error}") from error
    for name, (result, arguments) in _FUNCTIONS.items():
        function = getattr(loaded, f"slicewright_kernel_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def open_kernel(
    library: bytes, description: Description, processor: Processor | None
) -> Callable[[Sequence[np.ndarray | None]], float]:
    """A function of the arguments, in their own strides, that returns the seconds it took."""
    isa = INSTRUCTION_SETS.get(description.architecture)
    if isa is None or not runs_here(isa):
        raise SlicewrightError(
            f"The kernel was made for {description.architecture}, which this CPU lacks. Export it again here."
        )
    loaded, cores = load_library(library), processor.cores if processor else ()
    handle = loaded.slicewright_kernel_open((c_int32 * len(cores))(*cores) if cores else None, len(cores))
    if not handle:
        raise SlicewrightError("The system refused the memory or the threads that the kernel needs.")

    def run(arrays: Sequence[np.ndarray | None]) -> float:
        pointers = (c_void_p * len(arrays))(
            *(None if array is None else array.ctypes.data for array in arrays)
        )
        start = time.perf_counter()
        if loaded.slicewright_kernel_run(handle, pointers):
            raise SlicewrightError("The kernel was called without one of its arguments.")
        return time.perf_counter() - start

    weakref.finalize(run, loaded.slicewright_kernel_close, handle).atexit = False  # a daemon may be in a run
    return run
