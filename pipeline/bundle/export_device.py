"""What exporting for CUDA and for OpenCL have in common."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from slicewright.pipeline.bundle.device_library import PREAMBLE, TABLE, source_name, write_library
from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.bundle.gpu_record import GpuRecord
from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import KernelOptions, Layer, Unit
from slicewright.pipeline.passes.lower_gpu import Lowered, Lowering, choose_layouts
from slicewright.pipeline.passes.plan_launches import LaunchPlanner
from slicewright.schedules.gpu.codegen import PREAMBLES
from slicewright.schedules.gpu.kernel import UnsupportedError
from slicewright.schedules.gpu.spec import GpuSpec, Language
from slicewright.targets.processor import Processor


class DeviceExport:
    """All devices of a kind share one program, whose kernels are chosen for the first of them."""

    language: Language

    def __init__(
        self,
        graph: Graph,
        units: Sequence[Unit],
        processors: Sequence[Processor],
        options: KernelOptions,
        folder: Path,
        progress: Callable[[str], None],
    ) -> None:
        self._folder, self._progress, self._kind = folder, progress, processors[0].kind
        views = choose_layouts(graph, units)
        lowered = self._lower(units, Lowering(graph, views, self.spec(processors), self.language, options))
        sources = {source.symbol: source.text for result in lowered.values() for source in result.sources}
        architectures, members = self.compile(sources, processors)
        planner = LaunchPlanner(graph, units, views, lowered)
        weights = write_hashed(folder, f"{self._kind}-weights", ".bin", planner.weights())
        table = planner.table()
        members |= {TABLE: table.model_dump_json().encode(), PREAMBLE: PREAMBLES[self.language].encode()}
        members |= {source_name(symbol): text.encode() for symbol, text in sources.items()}
        library, archive = write_library(folder, self._kind, members)
        self.choices = {layer.name: result.choice for layer, result in lowered.items()}
        self.record = GpuRecord(
            library=library,
            archive=archive,
            weights=weights,
            architectures=architectures,
            supported=[unit.layers[0] in lowered for unit in units],
            weight_bytes=planner.weight_bytes(),
            memory_bytes=table.arena_bytes,
        )

    def spec(self, processors: Sequence[Processor]) -> GpuSpec:
        raise NotImplementedError

    def compile(
        self, sources: Mapping[str, str], processors: Sequence[Processor]
    ) -> tuple[list[str], dict[str, bytes]]:
        """The architectures that could be compiled for, and their code by its name in the library."""
        return [], {}

    def files(self) -> list[Path]:
        return [self._folder / self.record.library, self._folder / self.record.weights]

    def export(self, slices: Mapping[str, list[tuple[int, int]]]) -> None:
        """The library is final already: a slice is a range of its launch table."""

    def _lower(self, units: Sequence[Unit], lowering: Lowering) -> dict[Layer, Lowered]:
        self._progress(f"Choosing kernels for {self._kind}")
        lowered: dict[Layer, Lowered] = {}
        for unit in units:
            if not unit.native:
                continue
            try:
                lowered |= {layer: lowering.lower(layer) for layer in unit.layers}
            except UnsupportedError as error:
                self._progress(f"{unit.layers[0].name} cannot run on {self._kind}: {error}")
        return lowered
