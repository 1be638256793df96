"""Runs a bundle's aarch64 library under qemu-user."""

import shutil
import subprocess
from pathlib import Path

import numpy as np

from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.native import SOURCES

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
AVAILABLE = bool(shutil.which(COMPILER) and shutil.which(EMULATOR))


def run_emulated(bundle, inputs, folder):
    """The outputs by name. Every unit must be the CPU's."""
    (variant,) = LoadedBundle(bundle).variants
    record, source = variant.record("cpu"), Path(__file__).with_name("run_library.c")
    subprocess.run([COMPILER, "-I", SOURCES, source, "-o", folder / "run_library", "-ldl"], check=True)
    arena = np.memmap(folder / "arena", np.uint8, "w+", shape=record.memory_bytes)

    def tensor(name):
        view, offset = record.tensors[name].view, record.tensors[name].offset
        strides = [stride * np.dtype(view.dtype).itemsize for stride in view.strides]
        return np.ndarray(view.shape, view.dtype, arena, offset, strides)

    for name, array in inputs.items():
        tensor(name)[...] = array
    libc = subprocess.check_output([COMPILER, "-print-file-name=libc.so.6"], text=True).strip()
    files = [bundle / next(iter(record.libraries.values())), bundle / record.weights, folder / "arena"]
    sizes = [str(len(variant.units)), str(record.scratch_bytes)]
    # The Cortex-A53 has nothing beyond ARMv8.0 and NEON.
    emulator = [EMULATOR, "-cpu", "cortex-a53", "-L", Path(libc).resolve().parent.parent]
    subprocess.run([*emulator, folder / "run_library", *files, *sizes], check=True)
    return {name: tensor(name).copy() for name in variant.outputs}
