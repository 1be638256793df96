"""Turns a layer into calls of CPU kernels on placed tensors and packed weights."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.fuse_normalisation import FusedNormalisation
from slicewright.pipeline.passes.layers import KernelChoice, KernelOptions, Layer
from slicewright.pipeline.passes.place_tensors import (
    VIEWS,
    Buffer,
    Place,
    concat_axis,
    concat_parts,
    is_innermost,
    reshaped,
    transposed,
)
from slicewright.schedules.cpu import vector_matrix
from slicewright.schedules.cpu.choose import Problem, choose_convolution, default_config
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.direct import DirectConfig
from slicewright.schedules.cpu.filters import groups_to_merge, merge_groups, phases
from slicewright.schedules.cpu.generic import generic_kernel
from slicewright.schedules.cpu.kernel import Kernel
from slicewright.schedules.cpu.matmul import BatchedMatMul
from slicewright.schedules.cpu.padding import CHANNELS_LAST
from slicewright.schedules.cpu.window import WindowKernel
from slicewright.schedules.cpu.winograd.channel_local import LocalConv
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.winograd.transforms import LARGEST_TILE
from slicewright.schedules.workloads import (
    Conv,
    ConvTranspose,
    Dense,
    Epilogue,
    Generic,
    MatMul,
    Operation,
    Pool,
    Shape,
    TensorType,
    View,
    Window,
)
from slicewright.targets.cpu import CpuSpec

Arrange = Callable[[np.ndarray], np.ndarray]  # makes a kernel's filters of the layer's constant
_WORTH_A_CALL = 1 << 19  # multiplications for each thread


@dataclass(frozen=True, eq=False)
class Weight:
    key: Hashable  # equal for equal content
    make: Callable[[], np.ndarray]


@dataclass(frozen=True)
class Call:
    kernel: Kernel
    operands: tuple[Place | Weight, ...]
    temporary: Place


@dataclass
class LoweredCpu:
    places: dict[str, Place]
    calls: dict[Layer, list[Call]] = field(default_factory=dict)
    choices: dict[str, KernelChoice] = field(default_factory=dict)
    problems: dict[str, list[Problem]] = field(default_factory=dict)  # by layer: what tuning can work on


class Lowering:
    def __init__(
        self,
        graph: Graph,
        lowered: LoweredCpu,
        spec: CpuSpec,
        options: KernelOptions,
        layer: Layer,
        cached: bool,
    ) -> None:
        self.graph, self.lowered, self.places, self.spec = graph, lowered, lowered.places, spec
        self.options, self.layer, self.cached = options, layer, cached
        self.calls = lowered.calls[layer] = []
        self.normalisation: FusedNormalisation | None = None

    def run(self, pool: Layer | None) -> None:
        """`pool` is a 2x2 maximum of the layer's output, which nothing else reads."""
        match workload := self.layer.workload:
            case None:
                return
            case Conv():
                choice = self._conv(workload, pool)
            case ConvTranspose():
                choice = self._conv_transpose(workload)
            case Dense():
                choice = self._dense(workload)
            case MatMul():
                choice = self._matmul(workload)
            case Pool():
                choice = self._pool(workload)
            case Generic():
                choice = self._generic(workload)
        self.lowered.choices[self.layer.name] = choice

    @property
    def _output(self) -> Place:
        return self.places[self.layer.outputs[0]]

    def _call(self, kernel: Kernel, *operands: Place | Weight) -> None:
        self.calls.append(Call(kernel, operands, Place(Buffer(kernel.temporary), 0, View((), ()))))

    def _copy(self, name: str, target: Place) -> None:
        tensor, (source, view) = self.graph.types[name], self._any(name)
        generic = Generic((tensor,), (Operation("Reshape", (0,), (tensor,)),), (1,))
        self._call(generic_kernel(generic, (view,), (target.view,), self.spec), source, target)

    def _any(self, name: str, order: Shape | None = None) -> tuple[Place | Weight, View]:
        """A tensor as it lies. A constant is stored in `order`."""
        if name in self.places:
            return self.places[name], self.places[name].view
        weight = Weight(
            (name, order),
            partial(
                np.transpose, self.graph.constants[name], order or range(self.graph.constants[name].ndim)
            ),
        )
        return weight, View.dense(self.graph.types[name], order)

    def _place(self, name: str, fits: Callable[[View], bool], order: Shape | None = None) -> Place:
        """A tensor in the arena, copied into `order` unless it `fits` as it lies."""
        if name in self.places and fits(self.places[name].view):
            return self.places[name]
        copy = Place.new(self.graph.types[name], order)
        self._copy(name, copy)
        return copy

    def _image(self, name: str) -> Place:
        return self._place(name, partial(is_innermost, axis=1), CHANNELS_LAST)

    def _epilogue(self, epilogue: Epilogue, full: Callable[[str], Place]) -> list[Place | Weight]:
        kinds = zip(epilogue.operands, self.layer.inputs[2:], strict=True)
        return [
            full(name) if kind == "full" else self._any(name)[0]
            for kind, name in kinds
            if isinstance(kind, str)
        ]

    def _generic(self, workload: Generic) -> KernelChoice:
        layer, outputs = self.layer, [self.places[name] for name in self.layer.outputs]
        if (axis := concat_axis(layer)) is not None:
            for name, start in concat_parts(self.graph, layer, axis):
                if (part := outputs[0].along(axis, start, self.graph.types[name].shape)) != self.places.get(
                    name
                ):
                    self._copy(name, part)
            return KernelChoice("copy" if self.calls else "view")
        source = self.places.get(layer.inputs[0])
        if (
            source
            and source.buffer is outputs[0].buffer
            and all(op.op in VIEWS for op in workload.operations)
        ):
            return KernelChoice("view")
        image = len(outputs[0].view.shape) == 4 and outputs[0].view.strides[1] == 1
        inputs = [
            self._any(name, CHANNELS_LAST if image and len(self.graph.types[name].shape) == 4 else None)
            for name in layer.inputs
        ]
        views = tuple(view for _, view in inputs), tuple(place.view for place in outputs)
        self._call(generic_kernel(workload, *views, self.spec), *(operand for operand, _ in inputs), *outputs)
        return KernelChoice("generic")

    def _pool(self, workload: Pool) -> KernelChoice:
        def pool(source: Place, window: Window, output: Place) -> None:
            conv = Convolution(source.view, output.view, self.spec.isa.lanes, window)
            kernel = WindowKernel(conv, workload.mode, self.spec.isa.registers, self.spec.threads)
            self._call(kernel, source, output)

        source, window = self._image(self.layer.inputs[0]), workload.window
        batch, channels, height, width = workload.input
        if window == Window((height, width)) and min(height, width) > 1:
            # Row by row first, so that each thread reads the band of the image that it wrote, and only once.
            rows = Place.new(TensorType((batch, channels, height, 1)), CHANNELS_LAST)
            pool(source, Window((1, width)), rows)
            source, window = rows, Window((height, 1))
        pool(source, window, self._output)
        return KernelChoice("pool")

    def _matmul(self, workload: MatMul) -> KernelChoice:
        (left, left_view), (right, right_view) = map(self._any, self.layer.inputs[:2])
        rest = self._epilogue(
            workload.epilogue, lambda name: self._place(name, partial(is_innermost, axis=-1))
        )
        results = tuple(place.view for place in (*rest, self._output) if isinstance(place, Place))
        kernel = BatchedMatMul(left_view, right_view, results, workload.epilogue, self.spec)
        self._call(kernel, left, right, *rest, self._output)
        return KernelChoice("matmul", q=kernel.q)

    def _dense(self, workload: Dense) -> KernelChoice:
        def rows(name: str) -> Place:
            place = self._place(name, lambda view: is_innermost(view, -1) and _as_image(view) is not None)
            return place.seen_as(_as_image(place.view) or place.view)

        source, rest = rows(self.layer.inputs[0]), self._epilogue(workload.epilogue, rows)
        operands = (source, *rest, rows(self.layer.outputs[0]))
        conv = _convolution(operands, self.spec.isa.lanes, Window(), 1, workload.epilogue)
        if vector_matrix.suits(conv, self.graph.constants[self.layer.inputs[1]]):
            kernel = vector_matrix.VectorMatrix(conv, self.spec.threads)
            self._call(kernel, source, self._filters(kernel, np.asarray), *operands[1:])
            return KernelChoice("dense")
        choice = self._convolve(
            operands, Window(), 1, workload.epilogue, lambda weights: weights.T[:, :, None, None]
        )
        return replace(choice, algorithm="dense")

    def _conv(self, workload: Conv, pool: Layer | None) -> KernelChoice:
        name, groups, lanes = self.layer.inputs[0], workload.groups, self.spec.isa.lanes
        depthwise = 1 < groups == workload.input[1] == workload.output[1]
        planar = workload.input[1] < 8 and not depthwise  # too few channels to pay for transposing them
        source = self._place(
            name, lambda view: is_innermost(view, 1) or (planar and view.strides[3] == 1), CHANNELS_LAST
        )
        operands = (source, *self._epilogue(workload.epilogue, self._image), self._output)
        if depthwise:
            conv = _convolution(operands, lanes, workload.window, groups, workload.epilogue)
            kernel = WindowKernel(conv, "depthwise", self.spec.isa.registers, self.spec.threads)
            self._call(kernel, source, self._filters(kernel, np.asarray), *operands[1:])
            return KernelChoice("depthwise")
        # A NaN spreads over merged groups as it does over a Winograd tile, so one option turns off both.
        merged = groups_to_merge(workload.output[1], groups, lanes) if self._largest_tile else 1
        arrange = partial(merge_groups, groups=groups, count=merged)
        groups //= merged
        products = math.prod((*workload.output, workload.input[1], *workload.window.size)) / groups**2
        if groups > 1 and self._largest_tile and products >= _WORTH_A_CALL * self.spec.threads:
            conv = _convolution(_group(operands, 0, groups), lanes, workload.window, 1, workload.epilogue)
            if not isinstance(
                default_config(Problem(conv, self.spec, self._largest_tile, None, self.cached)), DirectConfig
            ):
                return self._group_by_group(workload, operands, groups, arrange)
        return self._convolve(operands, workload.window, groups, workload.epilogue, arrange, pool)

    def _group_by_group(
        self, workload: Conv, operands: Sequence[Place | Weight], groups: int, arrange: Arrange
    ) -> KernelChoice:
        """Winograd's kernels take one group."""
        self.normalisation = None
        for group in range(groups):
            part = partial(_group_of_filters, arrange, group, groups)
            choice = self._convolve(
                _group(operands, group, groups), workload.window, 1, workload.epilogue, part
            )
        return choice

    def _conv_transpose(self, workload: ConvTranspose) -> KernelChoice:
        source = self._image(self.layer.inputs[0])
        rest = (*self._epilogue(workload.epilogue, self._image), self._output)
        for phase in phases(workload):
            bounds = (
                (0, 0, *phase.start),
                (*workload.output[:2], *phase.size),
                (1, 1, *workload.window.strides),
            )
            parts = [operand.part(*bounds) if isinstance(operand, Place) else operand for operand in rest]
            choice = self._convolve((source, *parts), phase.window, 1, workload.epilogue, phase.filters)
        return replace(choice, algorithm=f"transposed {choice.algorithm}")

    @property
    def _largest_tile(self) -> int:
        return self.options.largest_tile.get(self.layer.name, LARGEST_TILE) if self.options.winograd else 0

    def _convolve(
        self,
        operands: Sequence[Place | Weight],
        window: Window,
        groups: int,
        epilogue: Epilogue,
        arrange: Arrange,
        pool: Layer | None = None,
    ) -> KernelChoice:
        """`operands` are the kernel's but for the filters."""
        conv = _convolution(operands, self.spec.isa.lanes, window, groups, epilogue)
        pooled = self.places[pool.outputs[0]] if pool and not conv.residuals else None
        problem = Problem(
            conv, self.spec, self._largest_tile, pooled.view.strides if pooled else None, self.cached
        )
        kernel, tuned = choose_convolution(problem, self.options.tuned)
        if problem not in self.lowered.problems.setdefault(self.layer.name, []):
            self.lowered.problems[self.layer.name].append(problem)
        source, *rest, output = operands
        if isinstance(kernel, WinogradConv) and kernel.pooled and pool and pooled:
            output = pooled
            self.lowered.calls[pool], self.lowered.choices[pool.name] = [], KernelChoice("fused")
        if isinstance(kernel, WinogradConv) and self.normalisation:
            self._normalise(self.normalisation, kernel, source, self._filters(kernel, arrange), *rest)
        else:
            self._call(kernel, source, self._filters(kernel, arrange), *rest, output)
        if isinstance(kernel, WinogradConv):
            q = kernel.local.q if isinstance(kernel, LocalConv) else kernel.config.q
            return KernelChoice("winograd", kernel.config.t, q, tuned)
        return KernelChoice("pointwise" if window.size == (1, 1) else "direct", None, kernel.config.q, tuned)

    def _normalise(self, fused: FusedNormalisation, conv: WinogradConv, *inputs: Place | Weight) -> None:
        kernel, parameters = fused.kernel(conv), [self._any(name)[0] for name in fused.parameters]
        self._call(kernel.source, *inputs, fused.output)
        self._call(kernel, self.calls[-1].temporary, *parameters, fused.output)
        for layer in fused.layers:
            self.lowered.calls[layer], self.lowered.choices[layer.name] = [], KernelChoice("fused")

    def _filters(self, kernel: Kernel, arrange: Arrange) -> Weight:
        name, workload = self.layer.inputs[1], self.layer.workload
        # The kernel of a transposed convolution does not tell which taps it gets, but the window does.
        window = getattr(workload, "window", None)
        key = name, repr(kernel), len(self.calls), type(workload).__name__, window
        return Weight(key, lambda: kernel.pack(1, arrange(self.graph.constants[name])))


def _convolution(
    operands: Sequence[Place | Weight], lanes: int, window: Window, groups: int, epilogue: Epilogue
) -> Convolution:
    source, *residuals, output = (_tidy(operand.view) for operand in operands if isinstance(operand, Place))
    return Convolution(source, output, lanes, window, groups, epilogue, tuple(residuals))


def _group(operands: Sequence[Place | Weight], group: int, groups: int) -> list[Place | Weight]:
    """One group's channels of each image, and of each constant with a value a channel."""

    def part(operand: Place | Weight) -> Place | Weight:
        if isinstance(operand, Weight):
            return Weight((operand.key, group, groups), lambda: operand.make().reshape(groups, -1)[group])
        batch, channels, *size = operand.view.shape
        return operand.along(1, group * channels // groups, (batch, channels // groups, *size))

    return [part(operand) for operand in operands]


def _group_of_filters(arrange: Arrange, group: int, groups: int, filters: np.ndarray) -> np.ndarray:
    return np.split(arrange(filters), groups)[group]


def _tidy(view: View) -> View:
    """A single channel counts as innermost whatever its stride."""
    return replace(view, strides=(view.strides[0], 1, *view.strides[2:])) if view.shape[1] == 1 else view


def _as_image(view: View) -> View | None:
    """The rows of a matrix as the pixels of an image."""
    leading = view.shape[:-1] if len(view.shape) <= 4 else (TensorType(view.shape[:-1]).size,)
    rows = reshaped(view, (*(1,) * (3 - len(leading)), *leading, view.shape[-1]))
    return rows and transposed(rows, (0, 3, 1, 2))
