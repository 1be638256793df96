"""Compiles one variant's units for each kind of processor, and leaves what no target runs to ONNX Runtime."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slicewright.pipeline.bundle import kinds
from slicewright.pipeline.bundle.describe import describe_variant
from slicewright.pipeline.bundle.export_ort import OrtExport
from slicewright.pipeline.bundle.manifest import SliceRecord
from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.job import Job, log
from slicewright.pipeline.passes.layers import KernelOptions, Unit
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.local import started
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Kind, Processor
from slicewright.targets.resolve import fallback_processor


class Exports:
    def __init__(
        self, job: Job, graph: Graph, units: Sequence[Unit], options: KernelOptions, folder: Path, index: int
    ) -> None:
        self._job, self._graph, self._units, self._folder, self._index = job, graph, units, folder, index
        self._processors = list(job.processors)
        self._slices: list[SliceRecord] = []
        self._exports: dict[Kind, Any] = {}
        self._refuse_if_strict([unit for unit in units if not unit.native])
        for kind in dict.fromkeys(processor.kind for processor in job.processors):
            processors = [processor for processor in job.processors if processor.kind == kind]
            log.info("Compiling %d units for %s", len(units), ", ".join(other.name for other in processors))
            if kind == "ort":
                self._exports[kind] = OrtExport(graph, units, range(len(units)), folder)
            else:
                self._exports[kind] = kinds.export_class(kind)(
                    graph, units, processors, options, folder, log.info
                )
        self.variant = self._load()  # what has been exported so far, ready to run
        self._processors[:] = [started(self.variant, processor) for processor in self._processors]
        if left := self._left_over():
            self._fall_back(left)

    def add_slices(self, slices: Sequence[SliceRecord]) -> None:
        """Write the final libraries, with a function for each slice."""
        self._slices = list(slices)
        ranges = defaultdict(list)
        for part in slices:
            ranges[part.processor].append((part.start, part.end))
        for kind, export in self._exports.items():
            export.export(
                {other.name: ranges[other.name] for other in self._processors if other.kind == kind}
            )
        draft, self.variant = self.variant, self._load()
        self.variant.take_over(draft)

    def _load(self) -> LoadedVariant:
        variant = describe_variant(self._graph, self._units, self._exports, self._slices, self._folder)
        return LoadedVariant(self._folder, variant, self._processors, self._index)

    def _left_over(self) -> list[int]:
        """The units that no target runs. Absent targets count only if none is present."""
        native = [processor for processor in self._processors if processor.kind != "ort"]
        providers = [other for other in self._processors if other.kind == "ort" and other.present]
        usable = [other for other in native if other.present] or ([] if providers else native)
        supported = [self._exports[processor.kind].record.supported for processor in usable]
        left = [unit for unit in range(len(self._units)) if not any(flags[unit] for flags in supported)]
        return [unit for unit in left if not any(self.variant.supports(other, unit) for other in providers)]

    def _fall_back(self, left: list[int]) -> None:
        units = [self._units[number] for number in left]
        self._refuse_if_strict(units)
        fallback = next((other for other in self._processors if other.name == "ort"), None)
        if fallback is None:
            fallback = fallback_processor(self._processors, self._job.platform)
            self._processors.append(fallback)
        if "ort" not in self._exports:
            self._exports["ort"] = OrtExport(self._graph, self._units, set(left), self._folder)
            self.variant = self._load()
        self._check_runs(fallback, left)
        log.warning("Running on ONNX Runtime (ort), as no target can: %s.", _spell(units))

    def _check_runs(self, fallback: Processor, units: Sequence[int]) -> None:
        program: Any = self.variant.program("ort")
        for unit in units:
            if refusal := program.refusal(fallback, unit):
                raise SlicewrightError(
                    f"Nothing can run {_spell([self._units[unit]])}. Export the model with standard "
                    f"operators and types in their place. {refusal}"
                )

    def _refuse_if_strict(self, units: Sequence[Unit]) -> None:
        if units and self._job.strict and all(processor.kind != "ort" for processor in self._job.processors):
            raise SlicewrightError(
                f"--strict refuses this model, which needs ONNX Runtime for {_spell(units)}. "
                "Leave out --strict, or add ort to the --targets."
            )


def _spell(units: Sequence[Unit]) -> str:
    """As in "3 layers: LSTM ('encoder' and 1 more), TopK ('best')"."""
    layers = [layer for unit in units for layer in unit.layers]
    counts = Counter(layer.nodes[0].op for layer in layers)
    first = {layer.nodes[0].op: layer.name for layer in reversed(layers)}
    parts = [
        f"{op} ({first[op]!r}{f' and {count - 1} more' if count > 1 else ''})" for op, count in counts.items()
    ]
    return f"{len(layers)} layer{'s' * (len(layers) > 1)}: {', '.join(parts)}"
