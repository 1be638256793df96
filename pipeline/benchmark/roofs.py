"""Measures the FMA peak and the memory bandwidth of a set of cores."""

import ctypes
import platform
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

from slicewright.pipeline.benchmark.processes import pinned
from slicewright.pipeline.benchmark.results import Roofs
from slicewright.targets.cpu import host_instruction_set, host_spec
from slicewright.targets.toolchain import run_c_compiler

_STEPS = 10_000_000
_TRIES = 4
# Bandwidth depends on how many sequences the prefetcher follows at once. An odd count avoids aliasing.
_STREAMS = (1, 3, 7)


@cache
def measure_roofs(cores: tuple[int, ...]) -> Roofs:
    probes = _build_probes()
    result = np.empty(host_instruction_set().lanes, np.float32)
    # Far more than the last cache holds.
    values = np.ones(max(256 << 20, 4 * host_spec(cores).l3) // 4, np.float32)
    parts = np.array_split(values, len(cores))

    def multiply_add(_: int) -> float:
        return probes.multiply_add(_STEPS, 0.5, 1.0, result.ctypes.data)

    def read(streams: int, index: int) -> float:
        return probes.read_memory(parts[index].ctypes.data, parts[index].size, streams, result.ctypes.data)

    return Roofs(
        gflops=_best_rate(multiply_add, cores) / 1e9,
        gigabytes_per_second=max(_best_rate(partial(read, streams), cores) for streams in _STREAMS) / 1e9,
    )


def _best_rate(work: Callable[[int], float], cores: tuple[int, ...]) -> float:
    """Work done per second with all cores at it together."""

    def on_core(index: int) -> float:
        with pinned([cores[index]]):
            return work(index)

    rates = []
    with ThreadPoolExecutor(len(cores)) as pool:
        for _ in range(_TRIES):
            start = time.perf_counter()
            amount = sum(pool.map(on_core, range(len(cores))))
            rates.append(amount / (time.perf_counter() - start))
    return max(rates)


@cache
def _build_probes() -> ctypes.CDLL:
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    flags = [
        "-O2",
        native,
        "-ffp-contract=fast",
        "-shared",
        "-fPIC",
        f"-DLANES={host_instruction_set().lanes}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/probes.so"
        run_c_compiler([*flags, str(Path(__file__).with_name("probes.c")), "-o", library], Path(folder))
        probes = ctypes.CDLL(library)
    probes.multiply_add.argtypes = [ctypes.c_long, ctypes.c_float, ctypes.c_float, ctypes.c_void_p]
    probes.read_memory.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_void_p]
    probes.multiply_add.restype = probes.read_memory.restype = ctypes.c_double
    return probes
