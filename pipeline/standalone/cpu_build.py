"""Builds a stand-alone CPU kernel: its calls, the places of their buffers, and the library around them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from slicewright.pipeline.bundle.cpu_library import link_source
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
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.search import Option
from slicewright.schedules.workloads import Epilogue
from slicewright.targets.cpu import CpuSpec, InstructionSet
from slicewright.targets.processor import Processor

F_UNIT = "slots"
_JOB_BYTES = 4096
_SOURCES = [Path(__file__).with_name(name) for name in ("kernel.c", "kernel.h")]
_ASKED = {"avx512f": "avx512f", "avx512vl": "avx512vl", "avx2": "avx2", "fma": "fma", "sse4_2": "sse4.2"}

Call = tuple[Kernel, list[int]]  # operands by number, the temporary last


def candidates(layer: KernelLayer, processor: Processor, registers: int | None) -> list[Option]:
    assert processor.cpu
    isa = processor.cpu.isa
    return passes_search.candidates(
        layer, replace(processor.cpu, isa=replace(isa, registers=registers or isa.registers))
    )


def build(layer: KernelLayer, option: Option, processor: Processor) -> bytes:
    assert processor.cpu
    program, isa = Program(layer, option, processor.cpu), processor.cpu.isa
    compiled = compile_kernels((kernel for kernel, _ in program.preparing + program.calls), isa)
    units = [
        [(stage, operands) for kernel, operands in calls for stage in compiled[kernel]]
        for calls in (program.preparing, program.calls)
    ]
    source = _tables(layer, units, program.buffers, isa)
    source += description_source(describe(layer, option, "cpu", isa.name))
    objects = [stage.path for stages in compiled.values() for stage in stages]
    return link_source(source, [*_SOURCES, *objects], isa.machine)


class Program:
    """Operands are numbered: the arguments, then the private buffers."""

    def __init__(self, layer: KernelLayer, option: Option, spec: CpuSpec) -> None:
        self._arguments, self._lanes = layer.arguments, spec.isa.lanes
        self.buffers: list[int] = []  # their bytes
        self.preparing: list[Call] = []  # what depends on the filters alone
        self.calls: list[Call] = []
        self._copies_out: list[Call] = []
        operands = [self._operand(number) for number in range(len(self._arguments))]
        if layer.direction == "backward-weights":
            self._call(weights_search.kernel(layer, self._lanes, option.config), *operands)
        else:
            self._convolve(layer, option.config, spec, operands)
        self.calls += self._copies_out

    def _convolve(
        self, layer: KernelLayer, config: WinogradConfig | LocalConfig, spec: CpuSpec, operands: Sequence[int]
    ) -> None:
        (image, filters, *rest), transform = (
            operands,
            passes_search.filter_transform(layer, self._lanes, config),
        )
        transformed = self._buffer(transform.nbytes)
        self.preparing.append((transform, [filters, transformed, self._buffer(0)]))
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

    def _buffer(self, nbytes: int) -> int:
        self.buffers.append(nbytes)
        return len(self._arguments) + len(self.buffers) - 1

    def _call(self, kernel: Kernel, *operands: int) -> int:
        """Returns the kernel's temporary."""
        self.calls.append((kernel, [*operands, temporary := self._buffer(kernel.temporary)]))
        return temporary

    def _operand(self, number: int) -> int:
        """An argument as kernels need it: channels last, and safe to read in whole vectors."""
        argument = self._arguments[number]
        view, reads = argument.view, argument.role == "input"
        if not argument.name.startswith(
            ("input", "output", "bias")
        ):  # the others are read and written exactly
            return number
        images, channels = view.shape[:2] if len(view.shape) == 4 else (1, view.span)
        pixels = view.span // (images * channels)
        planar = min(channels, pixels) > 1 and view.strides[1] != 1
        if not planar and (channels % self._lanes == 0 or not reads):
            return number
        copy = self._buffer(4 * view.span)
        if reads:
            shape = (images, channels, pixels) if planar else (1, 1, view.span)
            self._call(Relayout(*shape, self._lanes), number, copy)
        else:
            back = Relayout(images, pixels, channels, self._lanes)
            self._copies_out.append((back, [copy, number, self._buffer(0)]))
        return copy


def _tables(
    layer: KernelLayer,
    units: Sequence[Sequence[tuple[CompiledStage, list[int]]]],
    buffers: Sequence[int],
    isa: InstructionSet,
) -> str:
    """What `kernel.c` asks for, and then that file."""
    steps = [step for unit in units for step in unit]
    *offsets, end = accumulate(map(_rounded, buffers), initial=_JOB_BYTES)
    checks = [f'__builtin_cpu_supports("{_ASKED[flag]}")' for flag in isa.features if flag in _ASKED]
    constants = {
        "_GNU_SOURCE": 1,
        "ARGUMENTS": len(layer.arguments),
        "BUFFERS": len(buffers),
        "STEPS": len(steps),
        "JOB_BYTES": _JOB_BYTES,
        "SCRATCH_START": f"{end}ll",
        "SCRATCH_BYTES": f"{_rounded(max(stage.scratch for stage, _ in steps))}ll",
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


def _rounded(nbytes: int) -> int:
    return -(-(nbytes + OVERREAD) // 64) * 64
