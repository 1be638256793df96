"""Builds a stand-alone CPU kernel: its calls, the places of their buffers, and the library around them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from slicewright.pipeline.backends.cpu.arena import ALIGNMENT
from slicewright.pipeline.backends.cpu.library import link_source
from slicewright.pipeline.ir.memory import assign_in_order, lifetimes
from slicewright.pipeline.ir.program import BufferView, LoweredUnit, Program, Step
from slicewright.pipeline.standalone.description import describe, description_source
from slicewright.schedules.cpu.kernel import OVERREAD, Kernel
from slicewright.schedules.cpu.objects import CompiledStage, compile_kernels
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.relayout import Relayout
from slicewright.schedules.cpu.winograd import local_search, passes_search, search, weights_search
from slicewright.schedules.cpu.winograd.channel_local import LocalConfig
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.cpu.winograd.moments import measured
from slicewright.schedules.cpu.winograd.normalise import Normalise, RestoreMean
from slicewright.schedules.winograd.layer import Argument, KernelLayer
from slicewright.schedules.winograd.search import Option
from slicewright.schedules.workloads import Epilogue
from slicewright.targets.cpu import CpuSpec, InstructionSet
from slicewright.targets.processor import Processor

F_UNIT = "slots"
_JOB_BYTES = 4096
_SOURCES = [Path(__file__).with_name(name) for name in ("kernel.c", "kernel.h")]
_ASKED = {"avx512f": "avx512f", "avx512vl": "avx512vl", "avx2": "avx2", "fma": "fma", "sse4_2": "sse4.2"}


def candidates(layer: KernelLayer, processor: Processor, registers: int | None) -> list[Option]:
    assert processor.cpu
    isa = processor.cpu.isa
    return passes_search.candidates(
        layer, replace(processor.cpu, isa=replace(isa, registers=registers or isa.registers))
    )


def build(layer: KernelLayer, option: Option, processor: Processor) -> bytes:
    assert processor.cpu
    program, isa = lower_kernel(layer, option, processor.cpu), processor.cpu.isa
    compiled = compile_kernels((step.kernel for step in program.steps()), isa)
    source = _tables(layer, program, compiled, isa) + description_source(
        describe(layer, option, "cpu", isa.name)
    )
    objects = [stage.path for stages in compiled.values() for stage in stages]
    return link_source(source, [*_SOURCES, *objects], isa.machine, with_driver=True)


def lower_kernel(layer: KernelLayer, option: Option, spec: CpuSpec) -> Program[Kernel]:
    """The program's inputs are all of the arguments. Its first unit is what depends on the filters alone."""
    return _Lowering(layer, option, spec).program


class _Lowering:
    def __init__(self, layer: KernelLayer, option: Option, spec: CpuSpec) -> None:
        self._name, self._lanes = layer.direction, spec.isa.lanes
        self._preparing: list[Step[Kernel]] = []
        self._steps: list[Step[Kernel]] = []
        self._copies_out: list[Step[Kernel]] = []
        tensors = {argument.name: BufferView.new(argument.view) for argument in layer.arguments}
        operands = [self._operand(argument, tensors[argument.name]) for argument in layer.arguments]
        if layer.direction == "backward-weights":
            self._call(weights_search.kernel(layer, self._lanes, option.config), *operands)
        else:
            self._convolve(layer, option.config, spec, operands)
        units = [LoweredUnit((), (), steps) for steps in (self._preparing, self._steps + self._copies_out)]
        self.program = Program(list(tensors), (), tensors, units)

    def _convolve(
        self,
        layer: KernelLayer,
        config: WinogradConfig | LocalConfig,
        spec: CpuSpec,
        operands: Sequence[BufferView],
    ) -> None:
        image, filters, *rest = operands
        transform = passes_search.filter_transform(layer, self._lanes, config)
        transformed = BufferView.temporary(transform.nbytes)
        self._preparing.append(Step(self._name, transform, (filters, transformed, BufferView.temporary(0))))
        problem = Problem(passes_search.convolution(layer, self._lanes), spec)
        kernel = (
            local_search.kernel(problem, config)
            if isinstance(config, LocalConfig)
            else search.kernel(problem, config)
        )
        if not layer.normalise:
            self._call(kernel, image, transformed, *rest)
            return
        *bias, scale, shift, output, mean, variance = rest
        source = measured(kernel, each_image=layer.normalise == "instance")
        moments = self._call(source, image, transformed, output)
        self._call(
            Normalise(source, layer.epsilon, Epilogue(), reports=True),
            moments,
            scale,
            shift,
            output,
            mean,
            variance,
        )
        if bias or source.centred:
            self._call(RestoreMean(source, layer.bias), image, filters, *bias, mean)

    def _call(self, kernel: Kernel, *operands: BufferView) -> BufferView:
        """Returns the kernel's temporary."""
        temporary = BufferView.temporary(kernel.temporary)
        self._steps.append(Step(self._name, kernel, (*operands, temporary)))
        return temporary

    def _operand(self, argument: Argument, given: BufferView) -> BufferView:
        """An argument as kernels need it: channels last, and safe to read in whole vectors."""
        view, reads = argument.view, argument.role == "input"
        if not argument.name.startswith(("input", "output", "bias")):
            return given  # kernels read and write the others exactly
        images, channels = view.shape[:2] if len(view.shape) == 4 else (1, view.span)
        pixels = view.span // (images * channels)
        planar = min(channels, pixels) > 1 and view.strides[1] != 1
        if not planar and (channels % self._lanes == 0 or not reads):
            return given
        copy = BufferView.temporary(given.buffer.nbytes)
        if reads:
            shape = (images, channels, pixels) if planar else (1, 1, view.span)
            self._call(Relayout(*shape, self._lanes), given, copy)
        else:
            back = Relayout(images, pixels, channels, self._lanes)
            self._copies_out.append(Step(self._name, back, (copy, given, BufferView.temporary(0))))
        return copy


def _tables(
    layer: KernelLayer,
    program: Program[Kernel],
    compiled: Mapping[Kernel, Sequence[CompiledStage]],
    isa: InstructionSet,
) -> str:
    """What `kernel.c` asks for, and then that file. It numbers the arguments, and then our own buffers."""
    blocks = lifetimes(program)
    numbers = {buffer: number for number, buffer in enumerate(blocks)}
    units = [
        [
            (stage, [numbers[operand.buffer] for operand in step.operands if isinstance(operand, BufferView)])
            for step in unit.steps
            for stage in compiled[step.kernel]
        ]
        for unit in program.units
    ]
    steps = [step for unit in units for step in unit]
    own = list(blocks.items())[len(layer.arguments) :]
    arena = assign_in_order({buffer: replace(x, size=x.size + OVERREAD) for buffer, x in own}, ALIGNMENT)
    offsets, end = [_JOB_BYTES + offset for offset in arena.offsets.values()], _JOB_BYTES + arena.size
    scratch = max(stage.scratch for stage, _ in steps) + OVERREAD
    checks = [f'__builtin_cpu_supports("{_ASKED[flag]}")' for flag in isa.features if flag in _ASKED]
    constants = {
        "_GNU_SOURCE": 1,
        "ARGUMENTS": len(layer.arguments),
        "BUFFERS": len(own),
        "STEPS": len(steps),
        "JOB_BYTES": _JOB_BYTES,
        "SCRATCH_START": f"{end}ll",
        "SCRATCH_BYTES": f"{scratch + -scratch % ALIGNMENT}ll",
        "FIXED_FILTERS": int(layer.fixed_filters),
        "SUPPORTED": " && ".join(checks) or 1,
    }
    lines = [*(f"#define {name} {value}" for name, value in constants.items()), '#include "driver.h"']
    for number, (stage, operands) in enumerate(steps):
        pointers = "".join(f"((char **)*p)[{operand}], " for operand in operands)
        lines += [
            f"int {stage.symbol}({'char *, ' * (len(operands) + 1)}int64_t);",
            f"static int step{number}(char **p, char *s, int64_t t) {{",
            f"    return {stage.symbol}({pointers}s, t);",
            "}",
        ]
    rows = [f"{{step{number}, {stage.tasks}, 0, 1}}" for number, (stage, _) in enumerate(steps)]
    lines += [
        f"static const int64_t buffer_offsets[] = {{{', '.join(map(str, offsets))}}};",
        "const Operand operands[] = {{0, 0}};",
        f"const Step steps[] = {{{', '.join(rows)}}};",
        f"const uint32_t unit_starts[] = {{0, {len(units[0])}, STEPS}};",
        '#include "kernel.c"',
    ]
    return "\n".join(lines) + "\n"
