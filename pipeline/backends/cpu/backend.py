"""Compiles a library for each CPU processor, and the weights that they share."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

from slicewright.pipeline.backends.cpu.arena import ALIGNMENT, movable_buffers, plan_arena
from slicewright.pipeline.backends.cpu.integer.layers import with_integer_layers
from slicewright.pipeline.backends.cpu.library import LinkedStep, link_library
from slicewright.pipeline.backends.cpu.lower import lower_cpu
from slicewright.pipeline.backends.protocol import Code, KernelOptions, Progress
from slicewright.pipeline.bundle.cpu_record import ARENA, FIRST_MOVABLE, WEIGHTS, ArenaTensor, CpuRecord
from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.bundle.manifest import SliceRecord
from slicewright.pipeline.bundle.sizes_record import OpenArena, OpenPlacement
from slicewright.pipeline.ir.formulas import Formulas
from slicewright.pipeline.ir.memory import Arena
from slicewright.pipeline.ir.program import BufferView, Operand, Program, Weight
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.ir.weights import PackedWeights, pack_weights
from slicewright.schedules.cpu.choose import ConvKernel, packing
from slicewright.schedules.cpu.kernel import OVERREAD, Kernel
from slicewright.schedules.cpu.objects import compile_kernels
from slicewright.schedules.cpu_only import Suppress
from slicewright.schedules.sizes import greatest, typical
from slicewright.targets.cpu import common_spec
from slicewright.targets.processor import Processor
from slicewright.targets.toolchain import c_compiler


@dataclass(frozen=True)
class CpuCode(Code):
    record: CpuRecord
    steps: list[list[LinkedStep]]  # by unit
    folder: Path
    machine: str
    weights: PackedWeights
    packings: Mapping[str, frozenset[Hashable]]  # as in `KernelOptions`, with this set's own

    def with_slices(self, slices: Sequence[SliceRecord]) -> "CpuCode":
        """Links each processor's own library, with a function for each of its slices."""
        libraries = {}
        for name in self.record.libraries:
            ranges = [(part.start, part.end) for part in slices if part.processor == name]
            library = link_library(self.steps, ranges, self.machine)
            libraries[name] = write_hashed(self.folder, name.replace("@", "-"), ".so", [library])
        record = self.record.model_copy(update={"libraries": libraries})
        return replace(self, record=record, files=[*libraries.values(), record.weights])


class CpuBackend:
    """All CPU processors run the same kernels, so a request can move between them even inside a unit."""

    def __init__(
        self, processors: Sequence[Processor], progress: Progress, earlier: Code | None = None
    ) -> None:
        self._processors, self._progress = processors, progress
        self._earlier = earlier if isinstance(earlier, CpuCode) else None
        self._packings = self._earlier.packings if self._earlier else {}
        self.spec = common_spec([processor.cpu for processor in processors if processor.cpu])

    def lower(self, model: ModelView, options: KernelOptions) -> Program[Kernel]:
        return lower_cpu(with_integer_layers(model), self.spec, replace(options, packings=self._packings))

    def generate(self, model: ModelView, program: Program[Kernel], folder: Path) -> CpuCode:
        code = self.compile(program, plan_arena(program, self.spec, model.sizes), folder, model.sizes.typical)
        for name, placement in code.record.open_arena.tensors.items() if code.record.open_arena else ():
            placement.counted = name in model.makers and isinstance(model.makers[name].workload, Suppress)
        library = write_hashed(folder, "cpu", ".so", [link_library(code.steps, [], code.machine)])
        record = code.record.model_copy(
            update={
                "libraries": {processor.name: library for processor in self._processors},
                "unit_names": [unit.layers[0].origin.name for unit in model.units],
            }
        )
        return replace(code, record=record, files=[library, record.weights])

    def compile(
        self, program: Program[Kernel], arena: Arena, folder: Path, sizes: Sequence[int] = ()
    ) -> CpuCode:
        """The kernels' objects and the weights' file. No library is linked yet. `sizes` are typical."""
        isa = self.spec.isa
        c_compiler(isa.machine)  # fail before the long part
        compiled = compile_kernels((step.kernel for step in program.steps()), isa, self._progress)
        self._progress("Packing weights")
        earlier = self._earlier.weights if self._earlier else None
        weights = pack_weights(program, folder, "cpu-weights", ALIGNMENT, OVERREAD, earlier)

        formulas = Formulas(len(sizes)) if sizes else None
        entry = formulas.slot if formulas else int
        movable = movable_buffers(program)
        bases = {buffer: FIRST_MOVABLE + number for number, buffer in enumerate(movable)}

        def address(x: Operand) -> tuple[int, int]:
            if isinstance(x, Weight):
                return WEIGHTS, weights.ranges[x.key].start
            return bases.get(x.buffer, ARENA), entry(arena.offset(x))

        steps = [
            [
                LinkedStep(stage, entry(stage.tasks), tuple(map(address, x.operands)), entry(stage.rounds))
                for x in unit.steps
                for stage in compiled[x.kernel]
            ]
            for unit in program.units
        ]
        scratch = reduce(greatest, dict.fromkeys(step.stage.scratch for unit in steps for step in unit), 0)
        scratch_bytes, memory_bytes = -(-(scratch + OVERREAD) // 4096) * 4096, arena.size + OVERREAD
        tensors = program.crossing_tensors()
        record = CpuRecord(
            instruction_set=isa.name,
            libraries={},
            weights=weights.file,
            tensors={
                name: ArenaTensor(
                    offset=typical(arena.offset(x)), view=typical(x.view), base=bases.get(x.buffer, ARENA)
                )
                for name, x in tensors.items()
            },
            unit_names=[],
            scratch_bytes=typical(scratch_bytes),
            supported=[unit.supported for unit in program.units],
            weight_bytes=weights.unit_bytes,
            memory_bytes=typical(memory_bytes),
            movable=list(movable.values()),
        )
        if formulas:
            record.open_arena = OpenArena(
                typical=list(sizes),
                tensors={name: _placement(formulas, arena, x) for name, x in tensors.items()},
                memory_bytes=formulas.slot(memory_bytes),
                scratch_bytes=formulas.slot(scratch_bytes),
                formulas=formulas.rows,  # last, as the others add to them
            )
        packings = dict(self._packings)
        for step in program.steps():
            if isinstance(step.kernel, ConvKernel):
                packings[step.layer] = packings.get(step.layer, frozenset()) | {packing(step.kernel.config)}
        return CpuCode(record, [weights.file], steps, folder, isa.machine, weights, packings)

    def sources(self, program: Program[Kernel]) -> dict[str, str]:
        layers = {step.kernel: step.layer for step in reversed(list(program.steps()))}
        parts = (
            f"# Stage {number} of {layer!r}: {stage.tasks} tasks\n{stage.define().script()}\n"
            for kernel, layer in reversed(layers.items())
            for number, stage in enumerate(kernel.stages())
        )
        return {"cpu.tir": "\n".join(parts)}


def _placement(formulas: Formulas, arena: Arena, tensor: BufferView) -> OpenPlacement:
    shape, strides = map(formulas.slots, (tensor.view.shape, tensor.view.strides))
    return OpenPlacement(offset=formulas.slot(arena.offset(tensor)), shape=shape, strides=strides)
