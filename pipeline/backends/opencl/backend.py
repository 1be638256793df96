"""Writes OpenCL source, which the device's own driver compiles when the bundle is first loaded."""

from slicewright.pipeline.backends.device.backend import DeviceBackend
from slicewright.schedules.gpu.spec import GpuSpec, opencl_spec
from slicewright.targets.devices import opencl_devices


class OpenclBackend(DeviceBackend):
    language = "opencl"
    suffix = ".cl"

    def spec(self) -> GpuSpec:
        """Within the limits of every device that is present."""
        found = opencl_devices() or []
        devices = [found[processor.device] for processor in self._processors if processor.present]
        if not devices:
            return opencl_spec()
        return opencl_spec(
            devices[0].max_compute_units,
            min(min(device.max_work_group_size, device.max_work_item_sizes[0]) for device in devices),
            min(device.local_mem_size for device in devices),
            doubles=all("cl_khr_fp64" in device.extensions for device in devices),
        )
