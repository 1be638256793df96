"""Compiles a library for each CPU processor, and the weights that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from slicewright.pipeline.backends.cpu.arena import ALIGNMENT, plan_arena
from slicewright.pipeline.backends.cpu.library import LinkedStep, link_library
from slicewright.pipeline.backends.cpu.lower import lower_cpu
from slicewright.pipeline.backends.protocol import Code, KernelOptions, Progress
from slicewright.pipeline.bundle.cpu_record import ArenaTensor, CpuRecord
from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.bundle.manifest import SliceRecord
from slicewright.pipeline.ir.memory import Arena
from slicewright.pipeline.ir.program import Operand, Program, Weight
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.ir.weights import pack_weights
from slicewright.schedules.cpu.kernel import OVERREAD, Kernel
from slicewright.schedules.cpu.objects import compile_kernels
from slicewright.targets.cpu import common_spec
from slicewright.targets.processor import Processor
from slicewright.targets.toolchain import c_compiler


@dataclass(frozen=True)
class CpuCode(Code):
    record: CpuRecord
    steps: list[list[LinkedStep]]  # by unit
    folder: Path
    machine: str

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

    runs_any_node: ClassVar[bool] = False

    def __init__(self, processors: Sequence[Processor], progress: Progress) -> None:
        self._processors, self._progress = processors, progress
        self.spec = common_spec([processor.cpu for processor in processors if processor.cpu])

    def lower(self, model: ModelView, options: KernelOptions) -> Program[Kernel]:
        return lower_cpu(model, self.spec, options)

    def generate(self, model: ModelView, program: Program[Kernel], folder: Path) -> CpuCode:
        code = self.compile(program, plan_arena(program, self.spec), folder)
        library = write_hashed(folder, "cpu", ".so", [link_library(code.steps, [], code.machine)])
        record = code.record.model_copy(
            update={
                "libraries": {processor.name: library for processor in self._processors},
                "unit_names": [unit.layers[0].name for unit in model.units],
            }
        )
        return replace(code, record=record, files=[library, record.weights])

    def compile(self, program: Program[Kernel], arena: Arena, folder: Path) -> CpuCode:
        """The kernels' objects and the weights' file. No library is linked yet."""
        isa = self.spec.isa
        c_compiler(isa.machine)  # fail before the long part
        compiled = compile_kernels((step.kernel for step in program.steps()), isa, self._progress)
        self._progress("Packing weights")
        weights = pack_weights(program, folder, "cpu-weights", ALIGNMENT, OVERREAD)

        def address(x: Operand) -> tuple[bool, int]:
            return (True, weights.ranges[x.key].start) if isinstance(x, Weight) else (False, arena.offset(x))

        steps = [
            [
                LinkedStep(stage, tuple(map(address, x.operands)))
                for x in unit.steps
                for stage in compiled[x.kernel]
            ]
            for unit in program.units
        ]
        scratch = max((step.stage.scratch for unit in steps for step in unit), default=0) + OVERREAD
        record = CpuRecord(
            instruction_set=isa.name,
            libraries={},
            weights=weights.file,
            tensors={
                name: ArenaTensor(offset=arena.offset(tensor), view=tensor.view)
                for name, tensor in program.crossing_tensors().items()
            },
            unit_names=[],
            scratch_bytes=-(-scratch // 4096) * 4096,
            supported=[unit.supported for unit in program.units],
            weight_bytes=weights.unit_bytes,
            memory_bytes=arena.size + OVERREAD,
        )
        return CpuCode(record, [weights.file], steps, folder, isa.machine)

    def sources(self, program: Program[Kernel]) -> dict[str, str]:
        layers = {step.kernel: step.layer for step in reversed(list(program.steps()))}
        parts = (
            f"# Stage {number} of {layer!r}: {stage.tasks} tasks\n{stage.define().script()}\n"
            for kernel, layer in reversed(layers.items())
            for number, stage in enumerate(kernel.stages())
        )
        return {"cpu.tir": "\n".join(parts)}
