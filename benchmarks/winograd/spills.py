"""Is g true? Counts the vector registers that a kernel's product loops keep on the stack, in x86 assembly."""

import re

from rich.table import Table

from slicewright.pipeline.standalone.cpu_build import lower_kernel
from slicewright.schedules.cpu.codegen import generate
from slicewright.schedules.cpu.winograd import passes_search
from slicewright.schedules.cpu.winograd.backward_weights import WeightsGradient
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.search import Option
from slicewright.targets.cpu import INSTRUCTION_SETS, CpuSpec
from winograd.layers import RESNET, layer, name

_LOOP = re.compile(r"^(\.LBB\w+):.*\n((?:(?!\.LBB).*\n)*?)\tj\w+\t\1$", re.MULTILINE)  # with no branch inside


def product_spills(case: KernelLayer, option: Option, spec: CpuSpec) -> list[int]:
    """For each innermost loop that only multiplies and adds, its vector instructions that touch the stack."""
    kernels = [step.kernel for step in lower_kernel(case, option, spec).units[1].steps]
    (kernel,) = (one for one in kernels if isinstance(one, WinogradConv | WeightsGradient))
    counts = []
    for stage in kernel.stages():
        assembly = generate(stage.define(), "stage", spec.isa).inspect_source("asm")
        stack = r"\(%r[sb]p\)" if "movq\t%rsp, %rbp" in assembly else r"\(%rsp\)"
        for _, body in _LOOP.findall(assembly):
            if "vfmadd" in body and not re.search(r"\bv(add|sub|mul|fnmadd|fmsub)", body):
                counts.append(sum(bool(re.search(stack, line)) for line in body.splitlines() if "mm" in line))
    return counts


def winner_and_oversized(
    case: KernelLayer, spec: CpuSpec, mapping: str | None = None
) -> tuple[Option, Option]:
    """The winner, and the best candidate that needs a quarter more registers than there are."""
    options = [one for one in passes_search.candidates(case, spec) if mapping in (None, one.mapping)]
    options.sort(key=lambda option: option.f)
    over = (option for option in options if option.g >= 1.25 * option.capacity)
    return next(option for option in options if option.usable), next(over)


def measure() -> Table:
    table = Table("", "pass", "layer", "winner's g", "spills", "oversized g", "spills", box=None)
    for isa in (INSTRUCTION_SETS["avx512"], INSTRUCTION_SETS["avx2"]):
        spec = CpuSpec(isa, 2, l2=1 << 20, l3=32 << 20)
        for direction in ("forward", "backward-data", "backward-weights"):
            for size in RESNET:
                case = layer(size, 16, direction=direction)
                pairs = [
                    (one.g, max(product_spills(case, one, spec))) for one in winner_and_oversized(case, spec)
                ]
                table.add_row(isa.name, direction, name(size), *(str(n) for pair in pairs for n in pair))
    return table
