"""What exporting for CUDA and for OpenCL have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from slicewright.pipeline.bundle.device_library import Images, archive_of, library_of
from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.bundle.gpu_record import GpuRecord
from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import KernelChoice, KernelOptions, Layer, Unit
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
        lowering = Lowering(graph, views, self.spec(processors), self.language, options)
        progress(f"Choosing kernels for {self._kind}")
        by_unit = [self._lower(unit, lowering) for unit in units]
        units = [
            replace(unit, layers=tuple(own) or unit.layers) for unit, own in zip(units, by_unit, strict=True)
        ]
        lowered = {layer: result for own in by_unit for layer, result in own.items()}
        sources = {source.symbol: source.text for result in lowered.values() for source in result.sources}
        images = self.compile(sources, processors, progress)
        planner = LaunchPlanner(graph, units, views, lowered)
        weights = write_hashed(folder, f"{self._kind}-weights", ".bin", planner.weights())
        table = planner.table()
        archive = archive_of(table, PREAMBLES[self.language], sources, images)
        library = library_of(archive)
        self.choices = {layer.name: result.choice for layer, result in lowered.items()}
        self.choices |= {name: KernelChoice("fused") for result in lowered.values() for name in result.fused}
        self.record = GpuRecord(
            library=write_hashed(folder, self._kind, ".so", [library]),
            archive=(library.index(archive), len(archive)),
            weights=weights,
            architectures=list(images),
            supported=list(map(bool, by_unit)),
            weight_bytes=planner.weight_bytes(),
            memory_bytes=table.arena_bytes,
        )

    @staticmethod
    def spec(processors: Sequence[Processor]) -> GpuSpec:
        raise NotImplementedError

    @staticmethod
    def compile(
        sources: Mapping[str, str], processors: Sequence[Processor], progress: Callable[[str], None]
    ) -> Images:
        """The code for each architecture that can be compiled for."""
        return {}

    def files(self) -> list[Path]:
        return [self._folder / self.record.library, self._folder / self.record.weights]

    def export(self, slices: Mapping[str, list[tuple[int, int]]]) -> None:
        """The library is final already: a slice is a range of its launch table."""

    def _lower(self, unit: Unit, lowering: Lowering) -> dict[Layer, Lowered]:
        try:
            return lowering.lower(unit) if unit.native else {}
        except UnsupportedError as error:
            self._progress(f"{unit.layers[0].name} cannot run on {self._kind}: {error}")
            return {}
