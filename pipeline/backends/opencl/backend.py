"""Writes OpenCL source, which the device's own driver compiles when the bundle is first loaded."""

from typing import Any

from slicewright.pipeline.backends.device.backend import DeviceBackend, texts_of
from slicewright.pipeline.backends.device.lower import lower_device
from slicewright.pipeline.backends.opencl import work_groups
from slicewright.pipeline.backends.protocol import KernelOptions
from slicewright.pipeline.ir.program import Program
from slicewright.pipeline.ir.read import ModelView
from slicewright.schedules.gpu.codegen import Source
from slicewright.schedules.gpu.spec import GpuSpec, opencl_spec
from slicewright.targets.devices import opencl_devices


class OpenclBackend(DeviceBackend):
    language = "opencl"
    suffix = ".cl"

    def spec(self) -> GpuSpec:
        """Within the limits of every device that is present."""
        if not (devices := self._devices()):
            return opencl_spec()
        return opencl_spec(
            devices[0].max_compute_units,
            min(min(device.max_work_group_size, device.max_work_item_sizes[0]) for device in devices),
            min(device.local_mem_size for device in devices),
            doubles=all("cl_khr_fp64" in device.extensions for device in devices),
        )

    def lower(self, model: ModelView, options: KernelOptions) -> Program[Source]:
        """A layer is lowered again, with fewer threads, if the driver allows one of its kernels too few."""
        most_threads: dict[str, int] = {}
        while True:
            program = lower_device(model, self.spec(), self.language, options, self._progress, most_threads)
            before = dict(most_threads)
            for device in filter(work_groups.has_register_limits, self._devices()):
                allowed = work_groups.allowed_threads(device, texts_of(program))
                for step in program.steps():
                    if 0 < (limit := allowed.get(step.kernel.symbol, 0)) < step.kernel.threads:
                        threads = 1 << (limit.bit_length() - 1)
                        most_threads[step.layer] = min(threads, most_threads.get(step.layer, threads))
            if most_threads == before:
                return program

    def _devices(self) -> list[Any]:
        found = opencl_devices() or []
        return [found[processor.device] for processor in self._processors if processor.present]
