"""Finding this machine's core clusters, CUDA devices and OpenCL devices."""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from slicewright.targets import sysfs
from slicewright.targets.sysfs import core_folder, read_number, read_text

# Some cores boost a few percent higher than others of their design. That does not make them a cluster.
_SAME_CLUSTER = 0.88
_MULTIPROCESSORS, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 16, 75, 76  # CUdevice_attribute


@dataclass(frozen=True)
class CudaDevice:
    name: str
    arch: str
    memory_bytes: int
    bus_id: str
    multiprocessors: int | None = None


def allowed_cores() -> tuple[int, ...]:
    """The process's affinity mask: the main thread's, since the caller may be a pinned worker."""
    return tuple(sorted(os.sched_getaffinity(os.getpid())))


def cpu_model() -> str:
    for line in (read_text(Path("/proc/cpuinfo")) or "").splitlines():
        key, _, value = line.partition(":")
        if key.strip() == "model name":
            return value.strip()
    return ""


def core_clusters(cores: Sequence[int]) -> dict[str, tuple[int, ...]]:
    """`big`, `little` and what lies between, by capacity or else by top frequency. Empty if all are alike."""
    for attribute in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        strength = {core: read_number(core_folder(core, sysfs.SYSFS) / attribute) or 0 for core in cores}
        groups: list[list[int]] = []
        for core in sorted(cores, key=lambda core: -strength[core]):
            if groups and strength[core] >= _SAME_CLUSTER * strength[groups[-1][0]]:
                groups[-1].append(core)
            else:
                groups.append([core])
        if len(groups) > 1 and all(strength.values()):
            medium = [core for group in groups[1:-1] for core in group]
            named = {"big": groups[0], "medium": medium, "little": groups[-1]}
            return {name: tuple(sorted(group)) for name, group in named.items() if group}
    return {}


@cache
def cuda_devices() -> tuple[CudaDevice, ...]:
    """Asked of the driver rather than NVML, which Jetson boards lack and which numbers devices otherwise."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ()
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    return tuple(_cuda_device(driver, index) for index in range(count.value))


def _cuda_device(driver: ctypes.CDLL, index: int) -> CudaDevice:
    device, major, minor, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    name, bus_id = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetPCIBusId(bus_id, len(bus_id), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(count := ctypes.c_int()), _MULTIPROCESSORS, device)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    return CudaDevice(
        name.value.decode(),
        f"sm_{major.value}{minor.value}",
        memory.value,
        bus_id.value.decode(),
        count.value,
    )


def opencl_devices() -> list[Any] | None:
    """The devices of all platforms, which `Processor.device` indexes. None without pyopencl."""
    try:
        import pyopencl
    except ImportError:
        return None
    try:
        platforms = pyopencl.get_platforms()
    except pyopencl.Error:
        return []
    devices = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except pyopencl.Error:
            continue  # a driver that is installed without its hardware
    return sorted(devices, key=lambda device: bool(device.type & pyopencl.device_type.CPU))
