"""Exports CUDA source and, where a compiler is installed, machine code and PTX. No GPU is needed."""

from collections.abc import Mapping, Sequence

from slicewright.pipeline.bundle.device_library import image_name
from slicewright.pipeline.bundle.export_device import DeviceExport
from slicewright.pipeline.runtime.cuda.compiler import CompilerError, capability, compile_kernels
from slicewright.pipeline.runtime.cuda.driver import Attribute, device_attribute
from slicewright.schedules.gpu.codegen import PREAMBLES
from slicewright.schedules.gpu.spec import GpuSpec, cuda_spec
from slicewright.targets.processor import Processor
from slicewright.targets.resolve import DEFAULT_ARCH


class GpuExport(DeviceExport):
    language = "cuda"

    def spec(self, processors: Sequence[Processor]) -> GpuSpec:
        first = processors[0]
        count = device_attribute(first.device, Attribute.MULTIPROCESSOR_COUNT) if first.present else None
        return cuda_spec(capability(first.arch or DEFAULT_ARCH), count)

    def compile(
        self, sources: Mapping[str, str], processors: Sequence[Processor]
    ) -> tuple[list[str], dict[str, bytes]]:
        architectures, members = [], {}
        for architecture in dict.fromkeys(processor.arch or DEFAULT_ARCH for processor in processors):
            self._progress(f"Compiling {len(sources)} CUDA kernels for {architecture}")
            try:
                compiled = compile_kernels(PREAMBLES["cuda"], sources, architecture)
            except CompilerError as error:
                self._progress(
                    f"The gpu library holds CUDA source, to be compiled at its first load: {error}"
                )
                continue
            architectures.append(architecture)
            for symbol, kernel in compiled.items():
                members[image_name(symbol, architecture, "cubin")] = kernel.cubin
                members[image_name(symbol, architecture, "ptx")] = kernel.ptx
        return architectures, members
