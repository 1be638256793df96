"""The CUDA driver's functions, through ctypes. All have been there since CUDA 11.4."""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_ulonglong, c_void_p
from enum import IntEnum
from functools import cache
from typing import Any

from slicewright.pipeline.runtime.device_program import DeviceError

LIBRARY = "libcuda.so.1"

STREAM_NON_BLOCKING = 1
EVENT_BLOCKING_SYNC = 1


class Attribute(IntEnum):
    MULTIPROCESSOR_COUNT = 16
    COMPUTE_CAPABILITY_MAJOR = 75
    COMPUTE_CAPABILITY_MINOR = 76


class Status(IntEnum):
    OUT_OF_MEMORY = 2
    NO_DEVICE = 100


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v1."""

    _fields_ = (
        ("func", c_void_p),
        *(
            (name, c_uint)
            for name in ("gridDimX", "gridDimY", "gridDimZ", "blockDimX", "blockDimY", "blockDimZ")
        ),
        ("sharedMemBytes", c_uint),
        ("kernelParams", POINTER(c_void_p)),
        ("extra", POINTER(c_void_p)),
    )


_Handle, _Address = c_void_p, c_uint64

# By exported name. The header's plain names are macros for the newest version of each.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(_Handle), c_int),
    "cuCtxPushCurrent_v2": (_Handle,),
    "cuCtxPopCurrent_v2": (POINTER(_Handle),),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(_Address), c_size_t),
    "cuMemFree_v2": (_Address,),
    "cuMemHostAlloc": (POINTER(c_void_p), c_size_t, c_uint),
    "cuMemFreeHost": (c_void_p,),
    "cuMemcpyHtoDAsync_v2": (_Address, c_void_p, c_size_t, _Handle),
    "cuMemcpyDtoHAsync_v2": (c_void_p, _Address, c_size_t, _Handle),
    "cuModuleLoadData": (POINTER(_Handle), c_void_p),
    "cuModuleUnload": (_Handle,),
    "cuModuleGetFunction": (POINTER(_Handle), _Handle, c_char_p),
    "cuStreamCreate": (POINTER(_Handle), c_uint),
    "cuStreamSynchronize": (_Handle,),
    "cuStreamDestroy_v2": (_Handle,),
    "cuEventCreate": (POINTER(_Handle), c_uint),
    "cuEventRecord": (_Handle, _Handle),
    "cuEventSynchronize": (_Handle,),
    "cuEventElapsedTime": (POINTER(c_float), _Handle, _Handle),
    "cuEventDestroy_v2": (_Handle,),
    "cuGraphCreate": (POINTER(_Handle), c_uint),
    "cuGraphAddKernelNode": (POINTER(_Handle), _Handle, POINTER(_Handle), c_size_t, POINTER(KernelNode)),
    "cuGraphInstantiateWithFlags": (POINTER(_Handle), _Handle, c_ulonglong),
    "cuGraphLaunch": (_Handle, _Handle),
    "cuGraphDestroy": (_Handle,),
    "cuGraphExecDestroy": (_Handle,),
}


class DriverError(DeviceError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Driver:
    def __init__(self) -> None:
        try:
            library = ctypes.CDLL(LIBRARY)
        except OSError as error:
            raise DeviceError(
                f"The NVIDIA driver is missing: {LIBRARY} cannot be loaded. "
                "Install it or, in a container, pass the GPU through."
            ) from error
        self.functions = {}
        for name, parameters in SIGNATURES.items():
            if not hasattr(library, name):
                raise DeviceError(
                    f"The NVIDIA driver is too old: it lacks {name}. Install one for CUDA 11.4 or later."
                )
            self.functions[name] = library[name]
            self.functions[name].argtypes = parameters
        try:
            self.call("cuInit", 0)
        except DriverError as error:
            cause = "finds no GPU" if error.status == Status.NO_DEVICE else "does not start"
            raise DeviceError(f"The NVIDIA driver {cause} ({error}). Check it with nvidia-smi.") from error

    def call(self, name: str, *arguments: Any) -> None:
        if status := self.functions[name](*arguments):
            text = c_char_p()
            self.functions["cuGetErrorName"](status, text)
            raise DriverError(f"{name} failed with {(text.value or b'error %d' % status).decode()}", status)

    def get(self, name: str, *arguments: Any) -> Any:
        """Call a function whose first parameter receives the result."""
        result = SIGNATURES[name][0]._type_()
        self.call(name, result, *arguments)
        return result.value


@cache
def driver() -> Driver:
    return Driver()


def device_attribute(index: int, attribute: Attribute) -> int:
    try:
        device = driver().get("cuDeviceGet", index)
    except DriverError as error:
        raise DeviceError(
            f"There is no CUDA device {index}. `slicewright targets` lists those found."
        ) from error
    return driver().get("cuDeviceGetAttribute", attribute, device)


class Device:
    """A GPU's primary context, which PyTorch and others in this process share. `with` makes it current."""

    def __init__(self, index: int) -> None:
        self.index, self.call, self.get = index, driver().call, driver().get
        major = device_attribute(index, Attribute.COMPUTE_CAPABILITY_MAJOR)
        self.capability = 10 * major + device_attribute(index, Attribute.COMPUTE_CAPABILITY_MINOR)
        try:
            self._context = self.get("cuDevicePrimaryCtxRetain", self.get("cuDeviceGet", index))
        except DriverError as error:
            raise self._explained(error) from error

    def __enter__(self) -> None:
        try:
            self.call("cuCtxPushCurrent_v2", self._context)
        except DriverError as error:
            raise self._explained(error) from error

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.get("cuCtxPopCurrent_v2")
        except DriverError as later:  # any call may report the failure of an earlier launch
            error = error or later
        if isinstance(error, DriverError):
            raise self._explained(error) from error

    def allocate(self, owner: object, size: int, purpose: str) -> int:
        """Device memory that lives as long as `owner`."""
        try:
            address = self.get("cuMemAlloc_v2", size)
        except DriverError as error:
            if error.status != Status.OUT_OF_MEMORY:
                raise
            free, total = c_size_t(), c_size_t()
            self.call("cuMemGetInfo_v2", free, total)
            raise DeviceError(
                f"GPU {self.index} is out of memory: {purpose} need {size / 1e6:,.1f} MB, and "
                f"{free.value / 1e6:,.1f} of {total.value / 1e6:,.1f} MB are free. "
                "Stop other programs that use it, or compile for a smaller batch."
            ) from error
        self.release_with(owner, "cuMemFree_v2", address)
        return address

    def release_with(self, owner: object, function: str, handle: int) -> Callable[[], object]:
        """Have `function` called on `handle` once: when `owner` is collected, or the result is called."""
        finalizer = weakref.finalize(owner, self._release, function, handle)
        finalizer.atexit = False  # the driver cleans up after a process itself
        return finalizer

    def _release(self, function: str, handle: int) -> None:
        try:
            with self:
                self.call(function, handle)
        except DeviceError:
            pass  # a context that has failed has been reported already, and frees nothing

    def _explained(self, error: DriverError) -> DeviceError:
        if error.status == Status.OUT_OF_MEMORY:
            return DeviceError(
                f"GPU {self.index} is out of memory ({error}). Stop other programs that use it."
            )
        return DeviceError(f"GPU {self.index} failed: {error}. Check it with nvidia-smi.")


@cache
def device(index: int) -> Device:
    return Device(index)
