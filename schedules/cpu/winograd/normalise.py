"""Finishes a fused normalisation: joins the tiles' moments, and scales the output where it lies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import (
    Index,
    Nest,
    Value,
    define,
    divide,
    fma,
    index,
    minimum,
    share,
    splat,
)
from slicewright.schedules.cpu.shuffles import load_first, sum_lanes
from slicewright.schedules.cpu.winograd.moments import MeasuredConv
from slicewright.schedules.elementwise import apply_epilogue
from slicewright.schedules.workloads import Epilogue
from slicewright.targets.micro_kernels import element_bytes

_FLOATS_A_TASK = 1 << 15


@dataclass(frozen=True)
class Normalise:
    """Operands: `source`'s temporary, the scale, the shift, its output, and any mean and variance.

    A group is the batch, or one image. The temporary holds [group][vector][centre, factor, offset][lane].
    """

    source: MeasuredConv
    epsilon: float
    epilogue: Epilogue  # with no tensor operands
    reports: bool = False  # whether the mean and the variance are outputs

    @property
    def _groups(self) -> int:
        return self.source.conv.output.shape[0] if self.source.each_image else 1

    @property
    def _vectors(self) -> int:
        return self.source.conv.padded_filters // self.source.conv.lanes

    @property
    def _scaling_tasks(self) -> int:
        shape = self.source.conv.output.shape
        return min(shape[0] * shape[2], -(-math.prod(shape) // _FLOATS_A_TASK))

    @property
    def temporary(self) -> int:
        return element_bytes("float32") * 3 * self._groups * self.source.conv.padded_filters

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def stages(self) -> list[Stage]:
        operands = ["float32"] * (6 if self.reports else 4)
        return [
            Stage(lambda: define(operands, self._joining_task), self._groups * self._vectors),
            Stage(lambda: define(operands, self._scaling_task), self._scaling_tasks),
        ]

    def _moments(self, nest: Nest, moments: tirx.Buffer, group: Index, vector: Index) -> tuple[Value, Value]:
        """The mean and the variance, in float64."""
        source, lanes = self.source, self.source.conv.lanes
        (batch, _, height, width), (down, across) = source.conv.output.shape, source.definition.steps
        _, rows, columns = source.definition.grid
        images, double = batch // self._groups, f"float64x{lanes}"
        start = nest.let(
            source.moments_at + 2 * lanes * (vector * source.tiles + group * (source.tiles // batch))
        )
        first = nest.let(nest.load(moments, start, lanes).astype(double))
        total, squares = (nest.register(splat(tirx.const(0, "float64"), lanes)) for _ in "12")
        with nest.loop(images) as image, nest.loop(rows) as y, nest.loop(columns) as x:
            at = nest.let(start + 2 * lanes * source.definition.number(image, y, x))
            # A register hides the cast from TVM's analysis of bounds, which fails on it.
            area = index(minimum(height - y * down, down) * minimum(width - x * across, across))
            pixels = nest.register(area.astype("float64"))
            distance = nest.let(nest.load(moments, at, lanes).astype(double) - first)
            weighted = nest.let(distance * splat(pixels.get(), lanes))
            total.set(total.get() + weighted)
            squares.set(
                squares.get() + fma(weighted, distance, nest.load(moments, at + lanes, lanes).astype(double))
            )
        count = splat(tirx.const(images * height * width, "float64"), lanes)
        drift = nest.let(total.get() / count)
        variance, zero = (
            nest.let(squares.get() / count - drift * drift),
            splat(tirx.const(0, "float64"), lanes),
        )
        return nest.let(first + drift), nest.let(tirx.Select(variance < zero, zero, variance))

    def _joining_task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], factors: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        lanes, channels = self.source.conv.lanes, self.source.conv.group_filters
        single, double = f"float32x{lanes}", f"float64x{lanes}"
        group, vector = map(nest.let, divide(task, self._vectors))
        mean, variance = self._moments(nest, operands[0], group, vector)
        padded = variance + splat(tirx.const(self.epsilon, "float64"), lanes)
        dispersion = nest.let(tirx.call_llvm_pure_intrin(double, "llvm.sqrt", padded))

        def finish(vector: Index, count: int) -> None:
            scale, shift = (
                load_first(nest, buffer, vector * lanes, count, lanes).astype(double)
                for buffer in operands[1:3]
            )
            centre, factor = nest.let(mean.astype(single)), nest.let(scale / dispersion)
            offset = shift - (mean - centre.astype(double)) * factor  # makes up for the rounding of the mean
            for i, value in enumerate((centre, factor.astype(single), offset.astype(single))):
                nest.store(factors, (task * 3 + i) * lanes, value)
            for buffer, value in zip(operands[4:], (centre, variance.astype(single)), strict=False):
                nest.store(buffer, group * channels + vector * lanes, value, count)

        nest.blocks(channels, lanes, vector, vector + 1, finish)

    def _scaling_task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], factors: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        view, lanes = self.source.conv.output, self.source.conv.lanes
        first, last = share(view.shape[0] * view.shape[2], self._scaling_tasks, task)
        with nest.loop(last - first) as i:
            image, y = map(nest.let, divide(first + i, view.shape[2]))
            group = image if self.source.each_image else 0
            with nest.loop(view.shape[3]) as x:
                pixel = nest.let(image * view.strides[0] + y * view.strides[2] + x * view.strides[3])

                def scale(vector: Index, count: int) -> None:
                    centre, factor, offset = (
                        nest.load(factors, ((group * self._vectors + vector) * 3 + i) * lanes, lanes)
                        for i in range(3)
                    )
                    at = nest.let(pixel + vector * lanes)
                    value = fma(load_first(nest, operands[3], at, count, lanes) - centre, factor, offset)
                    numbers = [splat(number, lanes) for number in self.epilogue.operands]
                    nest.store(
                        operands[3], at, apply_epilogue(self.epilogue, value, numbers, nest.let), count
                    )

                nest.blocks(view.shape[1], lanes, 0, self._vectors, scale)


@dataclass(frozen=True)
class RestoreMean:
    """Adds to a reported mean what `source` left out: the bias, and the filters' answer to the middle pixel.

    Operands: the image, the filters (K, C, R, S), the bias if there is one, and the mean.
    """

    source: MeasuredConv
    bias: bool
    temporary = 0

    @property
    def _parts(self) -> int:
        return -(-self.source.conv.group_filters // 64)

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def stages(self) -> list[Stage]:
        conv = self.source.conv
        tasks = self._parts * (conv.output.shape[0] if self.source.each_image else 1)
        scratch = element_bytes("float32") * conv.group_channels * math.prod(conv.window.size)
        return [Stage(lambda: define(["float32"] * (3 + self.bias), self._task), tasks, scratch)]

    def _task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], _: tirx.Buffer, window: tirx.Buffer, task: Value
    ) -> None:
        conv, lanes, taps = self.source.conv, self.source.conv.lanes, math.prod(self.source.conv.window.size)
        group, part = map(nest.let, divide(task, self._parts))
        length = conv.group_channels * taps
        if self.source.centred:
            with nest.loop(conv.group_channels) as channel, nest.loop(taps) as tap:
                middle = group * conv.source.strides[0] + self.source.middle + channel
                nest.store(window, channel * taps + tap, nest.load(operands[0], middle))
        first, last = share(conv.group_filters, self._parts, part)
        with nest.loop(last - first) as i:
            k, sums = nest.let(first + i), nest.register(splat(0.0, lanes))

            def add(vector: Index, count: int) -> None:
                weights = load_first(nest, operands[1], k * length + vector * lanes, count, lanes)
                sums.set(fma(weights, load_first(nest, window, vector * lanes, count, lanes), sums.get()))

            if self.source.centred:
                nest.blocks(length, lanes, 0, -(-length // lanes), add)
            at = nest.let(group * conv.group_filters + k)
            mean = nest.load(operands[-1], at) + tirx.Shuffle(
                [sum_lanes(nest, [nest.let(sums.get())], lanes)], [0]
            )
            nest.store(operands[-1], at, mean + nest.load(operands[2], k) if self.bias else mean)
