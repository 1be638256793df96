"""Tensors in a CUDA device's memory, taken and given through DLPack."""

import ctypes
import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.errors import DeviceError, InputError
from slicewright.pipeline.runtime.inputs import DLPACK_CUDA

DEFAULT_STREAM = 1  # DLPack's number for it is also CUDA's handle
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def _tensor_in(capsule: object) -> _DLTensor:
    return _DLTensor.from_address(_pointer_in(capsule, b"dltensor"))


class Borrowed:
    """Another library's tensor, which will be ready when the default stream reaches this point."""

    def __init__(self, name: str, value: Any) -> None:
        try:
            self._capsule = value.__dlpack__(stream=DEFAULT_STREAM)  # which frees it, as it is never renamed
        except (BufferError, RuntimeError) as error:
            raise InputError(f"Tensor {name!r} cannot be shared: {error}") from error
        tensor = _tensor_in(self._capsule)
        self.address, self.shape = (tensor.data or 0) + tensor.byte_offset, tuple(tensor.shape[: tensor.ndim])
        self.dtype = "bool" if tensor.code == _BOOL else f"{_KINDS.get(tensor.code, 'other')}{tensor.bits}"
        axes = (
            axis
            for axis, extent in enumerate(self.shape)
            if tensor.strides and extent > 1 and all(self.shape)
        )
        if any(tensor.strides[axis] != math.prod(self.shape[axis + 1 :]) for axis in axes):
            raise InputError(f"Tensor {name!r} is on a GPU, and is not contiguous. Call .contiguous() on it.")


class GpuArray:
    """An output on a CUDA device. `torch.from_dlpack` or `cupy.from_dlpack` takes it with no copy."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, device: int) -> None:
        self.shape, self.dtype, self._device, address = shape, dtype, device, c_uint64()
        driver, nbytes = ctypes.CDLL("libcuda.so.1"), math.prod(shape) * dtype.itemsize
        with _current(driver, device):
            if driver.cuMemAlloc_v2(byref(address), c_size_t(max(nbytes, 1))):
                raise DeviceError(f"GPU {device} has no room for an output of {nbytes / 1e6:.1f} MB.")
        self.address = address.value
        weakref.finalize(self, _free, driver, device, address).atexit = False

    def __repr__(self) -> str:
        return f"GpuArray(shape={self.shape}, dtype={self.dtype}, device={self._device})"

    def __array__(self, *arguments: object, **options: object) -> np.ndarray:
        raise TypeError("This array is on a GPU. Copy it with torch.from_dlpack(array).cpu(), or the like.")

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._device

    def __dlpack__(self, *, stream: object = None, max_version: object = None) -> object:
        """Its content is complete, so no stream needs to wait."""
        # NumPy writes the capsule and keeps its owner alive. It never reads the array that it is told of.
        interface = {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address, False),
            "version": 3,
        }
        capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=self)).__dlpack__()
        tensor = _tensor_in(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        return capsule


@contextmanager
def _current(driver: ctypes.CDLL, device: int) -> Iterator[None]:
    handle, context = c_int32(), c_void_p()
    failed = driver.cuDeviceGet(byref(handle), device) or driver.cuDevicePrimaryCtxRetain(
        byref(context), handle
    )
    if failed or driver.cuCtxPushCurrent_v2(context):
        raise DeviceError(f"GPU {device} cannot be used. Check it with nvidia-smi.")
    try:
        yield
    finally:
        driver.cuCtxPopCurrent_v2(byref(context))


def _free(driver: ctypes.CDLL, device: int, address: c_uint64) -> None:
    """The driver first waits for the kernels that may still read it."""
    with _current(driver, device):
        driver.cuMemFree_v2(address)
