"""NVIDIA's management library, which may be absent."""

from functools import cache
from typing import Any

from slicewright.targets import devices
from slicewright.targets.processor import Processor


def library() -> Any:
    import pynvml

    return pynvml


def bus_id(processor: Processor) -> str | None:
    """The PCI address of the CUDA device that `processor` runs on, if it runs on one."""
    if processor.kind != "gpu" and "gpu" not in processor.resources:
        return None
    found = devices.cuda_devices()
    return found[processor.device].bus_id if processor.present and processor.device < len(found) else None


@cache
def handle(address: str) -> Any | None:
    nvml = library()
    try:
        nvml.nvmlInit()
        return nvml.nvmlDeviceGetHandleByPciBusId(address)
    except nvml.NVMLError:
        return None


def query(function: str, *arguments: Any) -> Any | None:
    """None where the device or the driver does not offer it."""
    nvml = library()
    try:
        return getattr(nvml, function)(*arguments)
    except nvml.NVMLError:
        return None
