"""Runs CUDA code without a GPU: host builds of its kernels, behind a stand-in for the driver."""

import ctypes
import gc
import hashlib
import re
import shutil
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
from support.bundles import force_plan

import slicewright
from slicewright.pipeline.backends.cuda.backend import CudaBackend
from slicewright.pipeline.bundle.device_library import open_library
from slicewright.pipeline.runtime import backend, hooks, loaded
from slicewright.targets import devices
from slicewright.targets.cache import cache_folder

LIBRARY = "libcuda.so.1"
_HERE = Path(__file__).parent

needs_toolkit = pytest.mark.skipif(
    not (shutil.which("nvcc") and shutil.which("c++")), reason="needs nvcc and a C++ compiler"
)


@cache
def toolkit_headers():
    steps = subprocess.run(["nvcc", "--dryrun", "-E", "x.cu"], capture_output=True, text=True).stderr
    return next(line for line in steps.splitlines() if "INCLUDES=" in line).split('"')[1]


def compile_cpp(source, output, *flags):
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-x", "c++", "-", "-o", output, *flags]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]


def _for_host(preamble):
    """With wide accesses checked, and with each `asm` as a call of its function in `cuda_ptx.h`."""

    def call(found):
        instruction = "".join(re.findall(r'"(.*?)"', found[1]))
        operands = re.findall(r'"[=+]?[fhlnr]"\(((?:[^()]|\([^()]*\))*)\)', found[2])
        arguments = ", ".join(operands[int(number)] for number in re.findall(r"%(\d+)", instruction))
        opcode = re.sub(r"\W", "_", instruction.partition(" ")[0].rstrip(";"))
        return f"{opcode}({arguments});" if opcode else ""

    preamble = re.sub(r"extern __shared__ .*", "", preamble)
    preamble = re.sub(r"\*\((?:const )?(float4|uint2)\*\)\(", r"*checked<\1>(", preamble)
    return re.sub(r'asm(?: volatile)?\(((?:"[^"]*"\s*)+)(:.*?)\);', call, preamble, flags=re.S)


def build_for_host(preamble, sources):
    """Returns a folder in which each symbol names a library with its `run_SYMBOL`."""
    folder = cache_folder("host-kernels")
    missing = {symbol: text for symbol, text in sources.items() if not (folder / symbol).exists()}
    if missing:
        exports = [
            f"EXPORT({symbol}, {int('_sync' in text or 'from_lane' in text)})\n"
            for symbol, text in missing.items()
        ]
        text = "".join(['#include "cuda_host.h"\n', _for_host(preamble), *missing.values(), *exports])
        library = folder / f"{hashlib.sha256(text.encode()).hexdigest()}.so"
        compile_cpp(text, library, "-w", "-Og", "-fno-strict-aliasing", f"-I{_HERE}")
        for symbol in missing:
            (folder / symbol).symlink_to(library)
    return folder


class StandIn:
    def __init__(self, patch):
        self.path = cache_folder("stand-in") / LIBRARY
        if not self.path.exists():
            compile_cpp((_HERE / "cuda_driver.cpp").read_text(), self.path, toolkit_headers(), "-ldl")
        self._patch, self._library = patch, ctypes.CDLL(self.path)
        self._library.stand_in_count.restype = ctypes.c_long

    def count(self, name):
        """Calls of a driver function so far, or one of the stand-in's own counters."""
        gc.collect()
        return self._library.stand_in_count(name.encode())

    def set(self, **settings):
        """Change the device. Programs that are loaded afterwards see the change."""
        for name, value in settings.items():
            self._patch.setenv(f"STAND_IN_{name.upper()}", str(value))
        forget_driver()


def forget_driver():
    devices.cuda_devices.cache_clear()


@contextmanager
def _driver_at(path):
    load, find = ctypes.CDLL.__init__, hooks.find_library

    def redirected(self, name, *arguments, **options):
        load(self, str(path) if name == LIBRARY else name, *arguments, **options)

    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ctypes.CDLL, "__init__", redirected)
            patch.setattr(hooks, "find_library", lambda kind: path if kind == "gpu" else find(kind))
            forget_driver()
            yield patch
    finally:
        forget_driver()


def no_driver():
    """A machine without NVIDIA's driver, even if this one has it."""
    return _driver_at(_HERE / "absent" / LIBRARY)


def compile_for_stand_in(model, folder, targets="gpu", **options):
    """Planned for the GPU wherever it can run. As nvcc is slow, a module only has the names."""

    def names_only(backend, sources):
        return {"sm_80": {"ptx": [" ".join([".target sm_80", *sources]).encode()]}}

    with no_driver() as patch:
        patch.setattr(CudaBackend, "compile", names_only)
        slicewright.compile(model, targets, folder, **options)
    (variant,) = loaded.LoadedBundle(folder).variants
    other = variant.processors[0 if targets != "gpu" else -1].name
    force_plan(folder, ["gpu" if supported else other for supported in variant.record("gpu").supported])
    return variant


@contextmanager
def stand_in_driver():
    """A machine with one sm_80 GPU."""
    open_variant, open_draft = loaded.LoadedVariant.__init__, backend.open_draft

    def build(folder, record):
        library = open_library(folder, record)
        build_for_host(library.preamble, library.sources)

    def variant_with_host_builds(self, *arguments):
        open_variant(self, *arguments)
        if "gpu" in self.variant.programs:
            build(self.folder, self.record("gpu"))

    def kernel_with_host_builds(folder, record):
        build(folder, record)
        return open_draft(folder, record)

    with _driver_at(cache_folder("stand-in") / LIBRARY) as patch:
        patch.setenv("STAND_IN_KERNELS", str(cache_folder("host-kernels")))
        patch.setattr(loaded.LoadedVariant, "__init__", variant_with_host_builds)
        patch.setattr(backend, "open_draft", kernel_with_host_builds)
        yield StandIn(patch)
