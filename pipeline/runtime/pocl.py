"""Makes the PoCL of `pocl-binary-distribution` work on processors that are newer than it is.

Its LLVM 14 calls a CPU that it does not know, such as AMD's Zen 5, "generic", and then refuses to compile for
that name. The release has no setting for it, so the name is replaced in PoCL's description of the device.
"""

import ctypes
import struct
from pathlib import Path
from typing import Any

from slicewright.targets.cpu import host_instruction_set

_RELEASE = "3.0-rc2"
_TRIPLE = b"x86_64-unknown-linux-gnu"
_TRIPLE_OFFSET = 632  # in that release's `_cl_device_id`; the pointer to the CPU's name follows this one
_NAMES = {"avx512": b"skylake-avx512", "avx2": b"haswell", "sse4": b"nehalem"}


def name_unknown_cpu(device: Any) -> None:
    """Does nothing to any other device, nor unless both fields hold exactly what is expected."""
    if device.driver_version != _RELEASE or not device.version.endswith(f"{_TRIPLE.decode()}-generic"):
        return
    address = device.int_ptr + _TRIPLE_OFFSET
    try:
        triple, name = struct.unpack("PP", _peek(address, 16))
        expected = _peek(triple, len(_TRIPLE)) == _TRIPLE and _peek(name, 8) == b"generic\0"
    except (OSError, ValueError, OverflowError):
        return
    if expected:
        duplicate = ctypes.CDLL(None).strdup  # PoCL frees the name
        duplicate.restype = ctypes.c_void_p
        ctypes.c_void_p.from_address(address + 8).value = duplicate(_NAMES[host_instruction_set().name])


def _peek(address: int, size: int) -> bytes:
    """Raises, where following a wrong pointer would crash."""
    with Path("/proc/self/mem").open("rb", buffering=0) as memory:
        memory.seek(address)
        return memory.read(size)
