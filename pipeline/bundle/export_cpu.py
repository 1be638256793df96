"""Exports a library for each CPU processor, and the weights that they share."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from slicewright.pipeline.bundle.cpu_library import Step, link_library
from slicewright.pipeline.bundle.cpu_record import ArenaTensor, CpuRecord
from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import KernelOptions, Unit
from slicewright.pipeline.passes.lower_cpu import lower_cpu
from slicewright.pipeline.passes.lower_layer import Call, Weight
from slicewright.pipeline.passes.place_tensors import Place
from slicewright.pipeline.passes.plan_arena import ALIGNMENT, plan_arena
from slicewright.schedules.cpu.kernel import OVERREAD
from slicewright.schedules.cpu.objects import compile_kernels
from slicewright.targets.cpu import common_spec
from slicewright.targets.processor import Processor
from slicewright.targets.toolchain import c_compiler


class CpuExport:
    """All CPU processors run the same kernels, so a request can move between them even inside a unit."""

    def __init__(
        self,
        graph: Graph,
        units: Sequence[Unit],
        processors: Sequence[Processor],
        options: KernelOptions,
        folder: Path,
        progress: Callable[[str], None],
    ) -> None:
        spec = common_spec([processor.cpu for processor in processors if processor.cpu])
        self._folder, self._machine = folder, spec.isa.machine
        c_compiler(self._machine)  # fail before the long part
        lowered = lower_cpu(graph, units, spec, options)
        self.choices = lowered.choices
        calls = [[call for layer in unit.layers for call in lowered.calls[layer]] for unit in units]
        compiled = compile_kernels((call.kernel for unit in calls for call in unit), spec.isa, progress)
        progress("Packing weights")
        self._weights: dict[Hashable, range] = {}
        weights = write_hashed(folder, "cpu-weights", ".bin", self._packed(calls))
        self._arena, memory_bytes = plan_arena(graph, units, lowered, spec)
        self._steps = [
            [Step(stage, self._operands(call)) for call in unit for stage in compiled[call.kernel]]
            for unit in calls
        ]
        scratch = max((step.stage.scratch for unit in self._steps for step in unit), default=0) + OVERREAD
        names = [name for unit in units if unit.native for name in (*unit.inputs, *unit.outputs)]
        self.record = CpuRecord(
            instruction_set=spec.isa.name,
            libraries=dict.fromkeys((processor.name for processor in processors), self._link("cpu", [])),
            weights=weights,
            tensors={name: self._tensor(lowered.places[name]) for name in names},
            unit_names=[unit.layers[0].name for unit in units],
            scratch_bytes=-(-scratch // 4096) * 4096,
            supported=[unit.native for unit in units],
            weight_bytes=[sum(len(self._weights[key]) for key in _weights_of(unit)) for unit in calls],
            memory_bytes=memory_bytes,
        )

    def files(self) -> list[Path]:
        return [
            self._folder / name
            for name in (*dict.fromkeys(self.record.libraries.values()), self.record.weights)
        ]

    def export(self, slices: Mapping[str, list[tuple[int, int]]]) -> None:
        """Link each processor's own library, with a function for each of its slices."""
        libraries = {name: self._link(name.replace("@", "-"), ranges) for name, ranges in slices.items()}
        self.record = self.record.model_copy(update={"libraries": libraries})

    def _link(self, stem: str, slices: Sequence[tuple[int, int]]) -> str:
        return write_hashed(self._folder, stem, ".so", [link_library(self._steps, slices, self._machine)])

    def _packed(self, calls: Sequence[Sequence[Call]]) -> Iterator[np.ndarray | bytes]:
        """The weights' file, made one tensor at a time, in the order in which a run reads it."""
        size = 0
        for key, weight in _weights_of([call for unit in calls for call in unit]).items():
            array = np.ascontiguousarray(weight.make()).reshape(-1).view(np.uint8)
            self._weights[key] = range(size, size + array.size)
            size += array.size + -array.size % ALIGNMENT
            yield array
            yield bytes(-array.size % ALIGNMENT)
        yield bytes(OVERREAD)

    def _operands(self, call: Call) -> tuple[tuple[bool, int], ...]:
        return tuple(
            (True, self._weights[operand.key].start)
            if isinstance(operand, Weight)
            else (False, self._offset(operand))
            for operand in (*call.operands, call.temporary)
        )

    def _offset(self, place: Place) -> int:
        return self._arena[place.buffer] + place.offset

    def _tensor(self, place: Place) -> ArenaTensor:
        return ArenaTensor(offset=self._offset(place), view=place.view)


def _weights_of(calls: Sequence[Call]) -> dict[Hashable, Weight]:
    return {
        operand.key: operand for call in calls for operand in call.operands if isinstance(operand, Weight)
    }
