"""What compiling for CUDA and for OpenCL have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

from slicewright.pipeline.backends.device.launches import launch_table
from slicewright.pipeline.backends.device.lower import lower_device
from slicewright.pipeline.backends.protocol import Code, KernelOptions, Progress
from slicewright.pipeline.bundle.device_library import Images, archive_of, library_of
from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.bundle.gpu_record import ALIGNMENT, GpuRecord, LaunchTable
from slicewright.pipeline.ir.memory import assign_by_owner, assign_offsets
from slicewright.pipeline.ir.program import Program
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.ir.weights import pack_weights
from slicewright.schedules.gpu.codegen import Source
from slicewright.schedules.gpu.preambles import PREAMBLES
from slicewright.schedules.gpu.spec import GpuSpec, Language
from slicewright.targets.processor import Processor


class DeviceBackend(ABC):
    """All devices of a kind share one program. A slice is a range of its table of launches."""

    language: ClassVar[Language]
    suffix: ClassVar[str]  # of its source files

    def __init__(
        self, processors: Sequence[Processor], progress: Progress, earlier: Code | None = None
    ) -> None:
        self._processors, self._progress, self._kind = processors, progress, processors[0].kind

    @abstractmethod
    def spec(self) -> GpuSpec:
        """The device that kernels are chosen for."""

    def compile(self, sources: Mapping[str, str]) -> Images:
        """Machine code for each architecture that can be compiled for here."""
        return {}

    def lower(self, model: ModelView, options: KernelOptions) -> Program[Source]:
        return lower_device(model, self.spec(), self.language, options, self._progress)

    def generate(self, model: ModelView, program: Program[Source], folder: Path) -> Code:
        weights = pack_weights(program, folder, f"{self._kind}-weights", ALIGNMENT)
        halved = {name for name, x in program.tensors.items() if x.view.dtype != model.types[name].dtype}
        # Open sizes have no gaps to fit into, so each buffer takes a whole place that is free.
        assign = partial(assign_by_owner, threads=1) if model.sizes.sources else assign_offsets
        table = launch_table(program, weights.ranges, assign, halved, model.sizes.typical)
        archive, architectures = self.archive(program, table)
        library = library_of(archive)
        record = GpuRecord(
            library=write_hashed(folder, self._kind, ".so", [library]),
            archive=(library.index(archive), len(archive)),
            weights=weights.file,
            architectures=architectures,
            supported=[unit.supported for unit in program.units],
            weight_bytes=weights.unit_bytes,
            memory_bytes=table.arena_bytes,
        )
        return Code(record, [record.library, record.weights])

    def archive(self, program: Program[Source], table: LaunchTable) -> tuple[bytes, list[str]]:
        """What the library holds, and the architectures for which that includes machine code."""
        texts = texts_of(program)
        images = self.compile(texts)
        return archive_of(table, PREAMBLES[self.language], texts, images), list(images)

    def sources(self, program: Program[Source]) -> dict[str, str]:
        return {self._kind + self.suffix: "\n".join([PREAMBLES[self.language], *texts_of(program).values()])}


def texts_of(program: Program[Source]) -> dict[str, str]:
    return {step.kernel.symbol: step.kernel.text for step in program.steps()}
