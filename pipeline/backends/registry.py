"""The back end for each kind of processor."""

from collections.abc import Mapping, Sequence

from slicewright.pipeline.backends.cpu.backend import CpuBackend
from slicewright.pipeline.backends.cuda.backend import CudaBackend
from slicewright.pipeline.backends.opencl.backend import OpenclBackend
from slicewright.pipeline.backends.ort.backend import OrtBackend
from slicewright.pipeline.backends.protocol import Backend, Code, Progress
from slicewright.targets.processor import Kind, Processor

BACKENDS: Mapping[Kind, type[Backend]] = {
    "cpu": CpuBackend,
    "gpu": CudaBackend,
    "opencl": OpenclBackend,
    "ort": OrtBackend,
}


def backends_for(
    processors: Sequence[Processor], progress: Progress, earlier: Mapping[Kind, Code]
) -> dict[Kind, Backend]:
    return {
        kind: BACKENDS[kind](
            [processor for processor in processors if processor.kind == kind], progress, earlier.get(kind)
        )
        for kind in dict.fromkeys(processor.kind for processor in processors)
    }
