"""Writes CUDA source and, where a compiler is installed, machine code and PTX. No GPU is needed."""

from collections.abc import Mapping
from dataclasses import replace

from slicewright.pipeline.backends.device.backend import DeviceBackend
from slicewright.pipeline.bundle.device_library import Images
from slicewright.pipeline.runtime.cuda.compiler import CompilerError, capability, compile_kernels
from slicewright.schedules.gpu.preambles import PREAMBLES
from slicewright.schedules.gpu.spec import GpuSpec, cuda_spec
from slicewright.targets.devices import cuda_devices
from slicewright.targets.resolve import DEFAULT_ARCH


class CudaBackend(DeviceBackend):
    language = "cuda"
    suffix = ".cu"

    def spec(self) -> GpuSpec:
        first = self._processors[0]
        count = cuda_devices()[first.device].multiprocessors if first.present else None
        levels = [capability(processor.arch or DEFAULT_ARCH) for processor in self._processors]
        spec, oldest = cuda_spec(levels[0], count), cuda_spec(min(levels))
        return replace(spec, features=oldest.features, tensor_shared=oldest.tensor_shared)

    def compile(self, sources: Mapping[str, str]) -> Images:
        images = {}
        for architecture in dict.fromkeys(processor.arch or DEFAULT_ARCH for processor in self._processors):
            self._progress(f"Compiling {len(sources)} CUDA kernels for {architecture}")
            try:
                modules = compile_kernels(PREAMBLES["cuda"], list(sources.values()), architecture)
            except CompilerError as error:
                self._progress(
                    f"The gpu library holds CUDA source, to be compiled at its first load: {error}"
                )
                continue
            images[architecture] = {
                "cubin": [module.cubin for module in modules],
                "ptx": [module.ptx for module in modules],
            }
        return images
