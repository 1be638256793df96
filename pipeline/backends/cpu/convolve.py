"""One call of a convolution kernel. Convolutions, their transposes and dense layers all end in it."""

from dataclasses import dataclass, replace
from typing import TypeGuard

from slicewright.pipeline.backends.cpu.lowering import CpuLowering, packed
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import BufferView, KernelChoice, Operand, Weight
from slicewright.schedules.cpu.blocked.kernel import BlockedProduct
from slicewright.schedules.cpu.blocked.search import may_be_too_few
from slicewright.schedules.cpu.choose import ConvKernel, choose_convolution
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.kernel import Kernel
from slicewright.schedules.cpu.paired_direct import PairedConv
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.window import WindowKernel
from slicewright.schedules.cpu.winograd.channel_local import LocalConv
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.winograd.transforms import LARGEST_TILE
from slicewright.schedules.workloads import Epilogue, OperandTypes, View, Window


@dataclass(frozen=True)
class ConvCall:
    lowering: CpuLowering
    layer: Layer
    source: BufferView
    filters: Weight  # not packed yet
    extras: tuple[Operand, ...]  # the zero point of an 8-bit image, and the epilogue's operands
    output: BufferView
    epilogue: Epilogue
    window: Window
    groups: int
    types: OperandTypes
    plain: bool = False  # whether the kernel must multiply by the filters as they are

    @property
    def convolution(self) -> Convolution:
        images = (x.view for x in (self.source, *self.extras, self.output) if is_image(x))
        source, *residuals, output = map(_tidy, images)
        lanes = self.lowering.spec.isa.lanes
        rest = self.window, self.groups, self.epilogue, tuple(residuals), self.types.right, self.types.ranges
        return Convolution(source, output, lanes, *rest)

    @property
    def integer(self) -> bool:
        return self.types.ranges is not None

    def problem(self, pooled: BufferView | None = None) -> Problem:
        """`pooled` is where the output's 2x2 maximum goes, if only that is needed."""
        lowering, strides = self.lowering, pooled.view.strides if pooled else None
        largest = lowering.options.tile_limit(self.layer.name, LARGEST_TILE)
        largest = 0 if self.plain or may_be_too_few(self.convolution) else largest
        return Problem(self.convolution, lowering.spec, largest, strides, lowering.weights_cached)

    def choose(self, pooled: BufferView | None = None) -> tuple[ConvKernel, KernelChoice]:
        """The tuned kernel, or else the one of least f. Notes the problem, for tuning."""
        problem, posed = self.problem(pooled), self.lowering.problems.setdefault(self.layer.name, [])
        if problem.model not in posed:
            posed.append(problem.model)
        options = self.lowering.options
        stored = options.packings.get(self.layer.name, frozenset())
        kernel, tuned = choose_convolution(problem, options.tuned, stored)
        if isinstance(kernel, WinogradConv):
            q = kernel.local.q if isinstance(kernel, LocalConv) else kernel.config.q
            return kernel, KernelChoice("winograd", kernel.config.t, q, tuned, self.integer)
        if isinstance(kernel, BlockedProduct) and kernel.config.strassen:
            return kernel, KernelChoice("strassen", 2, kernel.config.q, tuned)
        if isinstance(kernel, PairedConv):
            return kernel, KernelChoice("paired", 2, kernel.config.q, tuned)
        if isinstance(kernel, WindowKernel):
            return kernel, KernelChoice("depthwise", tuned=tuned, integer=self.integer)
        algorithm = "pointwise" if self.window.size == (1, 1) else "direct"
        return kernel, KernelChoice(algorithm, None, kernel.config.q, tuned, self.integer)

    def emit(self, kernel: Kernel) -> BufferView:
        """Returns the kernel's temporary."""
        filters = packed(kernel, self.filters)
        return self.lowering.call(self.layer, kernel, self.source, filters, *self.extras, self.output)

    def lower(self) -> KernelChoice:
        kernel, choice = self.choose()
        self.emit(kernel)
        return choice


def is_image(operand: Operand) -> TypeGuard[BufferView]:
    return isinstance(operand, BufferView) and len(operand.view.shape) == 4


def _tidy(view: View) -> View:
    """A single channel counts as innermost whatever its stride."""
    return replace(view, strides=(view.strides[0], 1, *view.strides[2:])) if view.shape[1] == 1 else view
