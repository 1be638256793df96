"""The C runtime's functions and structs, through ctypes. The headers in `native/` say what each does."""

import ctypes
import weakref
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from slicewright.pipeline.bundle.manifest import BundleError
from slicewright.pipeline.runtime import hooks
from slicewright.pipeline.runtime.errors import DeviceError, IndexOutOfRange, InputError, OrtError
from slicewright.pipeline.runtime.native.build import LIBRARY
from slicewright.pipeline.runtime.native.library import built_folder
from slicewright.targets.errors import SlicewrightError


class CTensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


class CView(ctypes.Structure):
    _fields_ = (("tensor", CTensor), ("strides", c_void_p), ("lasts", c_bool))


class CProcessor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("provider", c_char_p),
        ("cores", POINTER(c_int32)),
        ("core_count", c_int32),
        ("threads", c_int32),
        ("device", c_int32),
    )


class CSlice(ctypes.Structure):
    _fields_ = (
        ("processor", POINTER(CProcessor)),
        ("start", c_int64),
        ("end", c_int64),
        ("compiled", c_int32),
        ("mhz", c_char_p),
    )


class CRequest(ctypes.Structure):
    _fields_ = (
        ("arena", c_void_p),
        ("weights", c_void_p),
        ("stopped", c_int64),
        ("lanes", c_int64),
        ("left", c_uint64 * 256),
        ("shares_core", c_int64),
    )


_P = c_void_p
# The result, and then the parameters.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "slicewright_error": (c_char_p,),
    "slicewright_error_code": (c_int,),
    "slicewright_warning": (c_char_p, _P),
    "slicewright_unload": (None, _P),
    "slicewright_input_info": (POINTER(CTensor), _P, c_size_t),
    "slicewright_output_info": (POINTER(CTensor), _P, c_size_t),
    "slicewright_infer": (_P, _P, _P, c_size_t),
    "slicewright_infer_into": (c_int, _P, _P, c_size_t, _P, c_size_t),
    "slicewright_infer_on_gpu": (c_int, _P, c_int32, _P, _P, c_size_t, _P, c_size_t),
    "slicewright_output_shapes": (_P, _P, _P, c_size_t),
    "slicewright_output_at": (POINTER(CTensor), _P, c_size_t),
    "slicewright_release": (None, _P),
    "sw_open_bundle": (_P, c_char_p, _P),
    "sw_close_bundle": (None, _P),
    "sw_bundle_variant": (_P, _P, c_int32),
    "sw_choose_variant": (c_int64, _P, _P, c_size_t),
    "sw_open_model": (_P, _P, c_int32),
    "sw_route_slice": (POINTER(CSlice), _P, c_int32, c_int64),
    "sw_open_draft": (_P, c_char_p, c_char_p),
    "sw_close_draft": (None, _P),
    "sw_draft_variant": (_P, _P),
    "sw_draft_program": (_P, _P, c_char_p),
    "sw_close_variant": (None, _P),
    "sw_variant_program": (_P, _P, c_char_p),
    "sw_borrow_program": (None, _P, _P),
    "sw_close_program": (None, _P),
    "sw_accepts": (c_bool, _P, POINTER(CProcessor), c_int64),
    "sw_new_executor": (_P, _P, POINTER(CProcessor)),
    "sw_free_executor": (None, _P),
    "sw_run": (c_int64, _P, _P, c_int64, c_int64, _P, _P),
    "sw_new_memory": (_P, _P, c_int32),
    "sw_free_memory": (None, _P),
    "sw_write_memory": (c_bool, _P, _P),
    "sw_view_memory": (c_bool, _P, c_char_p, POINTER(CView)),
    "sw_read_view": (c_bool, POINTER(CView), _P),
    "sw_cpu_request": (POINTER(CRequest), _P),
    "sw_time_launches": (c_double, _P, c_int64, c_int64, c_int32),
    "sw_new_workspace": (_P, _P),
    "sw_free_workspace": (None, _P),
    "sw_begin_request": (c_bool, _P, _P),
    "sw_end_request": (None, _P),
    "sw_hand_over": (_P, _P, _P, c_int32, c_int64, c_int64),
    "sw_view_workspace": (c_bool, _P, c_char_p, POINTER(CView)),
    "sw_add_cuda_module": (c_bool, _P, c_char_p, c_size_t),
}
# By the codes of slicewright.h.
_ERRORS = {1: InputError, 2: IndexOutOfRange, 3: BundleError, 4: DeviceError, 5: OrtError, 6: MemoryError}


@cache
def runtime() -> ctypes.CDLL:
    """The package's own build, which reads bundles of every version. A bundle's copy is for C programs."""
    library = ctypes.CDLL(str(built_folder() / LIBRARY))
    for name, (result, *parameters) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    hooks.install(library)
    return library


def failure() -> Exception:
    """For this thread's last call that failed."""
    kind = _ERRORS.get(runtime().slicewright_error_code(), SlicewrightError)
    return kind(runtime().slicewright_error().decode(errors="surrogateescape"))


class Handle:
    """An object of the C runtime's. It is freed with the handle, and before those that it `needs`."""

    def __init__(self, address: int | None, free: Any, *needs: "Handle") -> None:
        """With no function to `free` it, the object belongs to what it needs."""
        if not address:
            raise failure()
        self.address, self.needs = address, list(needs)
        if free:  # not at exit, when a daemon thread may still be in a run
            weakref.finalize(self, _free, free, address, self.needs).atexit = False


def _free(free: Any, address: int, needs: list[Handle]) -> None:
    free(address)


def c_name(name: str) -> bytes:
    """A tensor's name as the C runtime spells it."""
    return name.encode().replace(b"\0", b"\xc0\x80")
