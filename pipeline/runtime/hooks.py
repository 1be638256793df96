"""What Python does for the C runtime: find the libraries in its packages, and compile CUDA source."""

import ctypes
import os
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int32, c_size_t, c_void_p
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from slicewright.targets.devices import opencl_devices
from slicewright.targets.providers import installed_plugins

_FindLibrary = CFUNCTYPE(None, c_char_p, c_void_p)
_CompileCuda = CFUNCTYPE(c_bool, c_void_p, c_size_t, c_int32, c_void_p)
_LONGEST_PATH = 4095
_DEVICE_FAILED = 4
_INSTALL_NVRTC = (
    "Install NVRTC (pip install nvidia-cuda-nvrtc-cu12, or nvidia-cuda-nvrtc from driver 580 and sm_75 on)"
)
_installed: list[object] = []  # C holds their addresses


class _Hooks(ctypes.Structure):
    _fields_ = (("find_library", _FindLibrary), ("compile_cuda", _CompileCuda))


def install(library: ctypes.CDLL) -> None:
    functions = _FindLibrary(_write_path), _CompileCuda(partial(_compile_cuda, library))
    _installed.append(functions)
    hooks = _Hooks.in_dll(library, "sw_hooks")
    hooks.find_library, hooks.compile_cuda = functions


def find_library(kind: str) -> Path | str | None:
    """Of a kind of processor, or of a provider's plugin. None leaves it to the system's search."""
    if kind.endswith("ExecutionProvider"):
        return installed_plugins().get(kind)
    return {"ort": _onnxruntime, "opencl": _opencl}.get(kind, lambda: None)()


def _onnxruntime() -> Path | None:
    """Its wheel has the C library beside the Python module, which is not imported."""
    return _in_package("onnxruntime", "capi/libonnxruntime.so*")


def _opencl() -> Path | None:
    """The loader that pyopencl uses, so that both see the same devices."""
    from slicewright.pipeline.runtime.pocl import name_unknown_cpu

    for device in opencl_devices() or ():
        name_unknown_cpu(device)
    return _in_package("pyopencl", ".libs/libOpenCL*") or _in_package(
        "pyopencl", "../pyopencl.libs/libOpenCL*"
    )


def _in_package(package: str, pattern: str) -> Path | None:
    spec = find_spec(package)
    return max(Path(spec.origin).parent.glob(pattern), default=None) if spec and spec.origin else None


def _write_path(kind: bytes, message: int) -> None:
    path = os.fsencode(find_library(kind.decode()) or "")[:_LONGEST_PATH]
    ctypes.memmove(message, path, len(path))


def _compile_cuda(library: ctypes.CDLL, archive: int, size: int, capability: int, gpu: int) -> bool:
    from slicewright.pipeline.bundle.device_library import DeviceLibrary
    from slicewright.pipeline.runtime.cuda.compiler import compile_kernels

    try:
        code = DeviceLibrary(ctypes.string_at(archive, size))
        modules = compile_kernels(code.preamble, list(code.sources.values()), f"sm_{capability}")
    except Exception as error:  # none can pass through C
        library.sw_fail(_DEVICE_FAILED, b"%s", os.fsencode(f"{error}. {_INSTALL_NVRTC}"))
        return False
    return all(library.sw_add_cuda_module(gpu, module.cubin, len(module.cubin)) for module in modules)
