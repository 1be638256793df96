"""Direct, pointwise, grouped and transposed convolution as implicit products: the patches are never stored.

A row is an output position, and the depth runs over the filter's taps and, fastest, the input channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slicewright.schedules.gpu.access import Cell, Result, in_octets, in_quads, laid_out, within
from slicewright.schedules.gpu.block import Block, Condition, Index, Run, Value, both, quad
from slicewright.schedules.gpu.kernel import ceil_div, padded_columns
from slicewright.schedules.gpu.matmul import packed_right, with_weights
from slicewright.schedules.gpu.staging import LeftReader, RightReader
from slicewright.schedules.gpu.tiling import Size
from slicewright.schedules.workloads import View, Window


def inside(image: View, window: Window, grid: Sequence[int], axis: int, position: Index) -> Condition:
    """Whether a tap of a window on `grid` is in the image along `axis`, 0 or 1, and not in the padding."""
    last = (grid[axis] - 1) * window.strides[axis] + (window.size[axis] - 1) * window.dilations[axis]
    return within(position, image.shape[2 + axis], -window.pads[axis], last - window.pads[axis])


@dataclass(frozen=True)
class Patches:
    """The left matrix: one group's channels under a window, at each position of `grid`."""

    image: View
    window: Window
    grid: tuple[int, int]
    groups: int = 1

    @property
    def channels(self) -> int:
        return self.image.shape[1] // self.groups

    @property
    def aligned(self) -> bool:
        return in_quads(self.image, 1) and self.channels % 4 == 0

    def size(self, batch: int, columns: int, weights: str = "float32") -> Size:
        taps = self.window.size[0] * self.window.size[1]
        rows = self.image.shape[0] * self.grid[0] * self.grid[1]
        size = Size(batch, rows, columns, taps * self.channels, taps > 1, not self.aligned)
        return with_weights(size, self.image, in_octets(self.image, 1) and self.channels % 8 == 0, weights)

    def reader(self, block: Block, group: Index, rows: list[Index], reach: int) -> LeftReader:
        window, buffer = self.window, block.buffer(0, self.image.dtype)
        image_stride, channel_stride, y_stride, x_stride = self.image.strides
        corners = []
        for row in rows:
            image, y, x = block.unravel(row, (self.image.shape[0], *self.grid))
            y, x = (block.let(at * window.strides[i] - window.pads[i]) for i, at in enumerate((y, x)))
            start = (
                image * image_stride + group * self.channels * channel_stride + y * y_stride + x * x_stride
            )
            corners.append((block.let(start), y, x))

        def places(k: Index) -> list[tuple[Index, Condition]]:
            r, s, channel = block.unravel(k, (*window.size, self.channels))
            r, s = r * window.dilations[0], s * window.dilations[1]
            tap = block.let(r * y_stride + s * x_stride + channel * channel_stride)
            exists = within(k, self.size(1, 1).depth, 0, reach - 1)
            return [(start + tap, both(exists, self._inside(y + r, x + s))) for start, y, x in corners]

        def read(k: Index) -> list[Run | Value]:
            if self.aligned:
                return [Run(buffer, *place) for place in places(k)]
            lanes = [[block.read(buffer, *place) for place in places(k + lane)] for lane in range(4)]
            return [quad(values) for values in zip(*lanes, strict=True)]

        return read

    def _inside(self, y: Index, x: Index) -> Condition:
        return both(*(inside(self.image, self.window, self.grid, axis, at) for axis, at in enumerate((y, x))))


@dataclass(frozen=True)
class ConvProduct:
    """One product for each group."""

    input: View
    window: Window
    groups: int
    result: Result
    weights: str = "float32"  # their type

    @property
    def patches(self) -> Patches:
        height, width = self.result.view.shape[2:]
        return Patches(self.input, self.window, (height, width), self.groups)

    @property
    def size(self) -> Size:
        return self.patches.size(self.groups, self.result.channels // self.groups, self.weights)

    def left(self, block: Block, batch: Index, rows: list[Index], reach: int) -> LeftReader:
        return self.patches.reader(block, batch, rows, reach)

    def right(self, block: Block, batch: Index, column: Index, reach: int) -> RightReader:
        return packed_right(block, 1, self.size, batch, column, reach)

    def store(self, block: Block, batch: Index, cells: Sequence[Cell]) -> None:
        self.result.store_quads(block, cells, batch, self.groups)

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        if operand == 0:
            return laid_out(constant, self.input)
        grouped = constant.reshape(self.groups, self.size.columns, -1, *self.window.size)
        return padded_columns(grouped.transpose(0, 3, 4, 2, 1), self.weights)


@dataclass(frozen=True)
class ConvTransposeProduct:
    """One product for each *phase*, the remainder of an output position by the stride.

    Output `j * stride + phase - pad` is the sum over `a` of input `j - a` times tap `a * stride + phase`,
    so each phase is a small ordinary convolution, and the zeros between inputs are never multiplied.
    """

    input: View
    window: Window
    result: Result
    weights: str = "float32"  # their type

    @property
    def spans(self) -> list[int]:
        return [
            (size - 1) * step + 1 for size, step in zip(self.window.size, self.window.dilations, strict=True)
        ]

    @property
    def patches(self) -> Patches:
        taps, pads, grid = [], [], []
        for axis, stride in enumerate(self.window.strides):
            skipped, pad = divmod(self.window.pads[axis], stride)
            taps.append(ceil_div(self.spans[axis], stride))
            pads.append(taps[-1] - 1 - skipped)
            grid.append(ceil_div(self.result.view.shape[2 + axis] + pad, stride))
        return Patches(
            self.input, Window((taps[0], taps[1]), pads=(pads[0], pads[1], 0, 0)), (grid[0], grid[1])
        )

    @property
    def size(self) -> Size:
        phases = self.window.strides[0] * self.window.strides[1]
        return self.patches.size(phases, self.result.channels, self.weights)

    def left(self, block: Block, batch: Index, rows: list[Index], reach: int) -> LeftReader:
        return self.patches.reader(block, 0, rows, reach)

    def right(self, block: Block, batch: Index, column: Index, reach: int) -> RightReader:
        return packed_right(block, 1, self.size, batch, column, reach)

    def store(self, block: Block, batch: Index, cells: Sequence[Cell]) -> None:
        self.result.store_quads(block, [self._in_image(block, batch, cell) for cell in cells])

    def _in_image(self, block: Block, batch: Index, cell: Cell) -> Cell:
        images, _, *extents = self.result.view.shape
        image, *steps = block.unravel(cell.row, (images, *self.patches.grid))
        phases = block.unravel(batch, self.window.strides)
        position, exists = image, cell.valid
        for axis, stride in enumerate(self.window.strides):
            pad = self.window.pads[axis] % stride
            at = block.let(steps[axis] * stride + phases[axis] - pad)
            exists = both(exists, within(at, extents[axis], -pad, self.patches.grid[axis] * stride - 1 - pad))
            position = position * extents[axis] + at
        return Cell(block.let(position), cell.column, cell.values, exists)

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        if operand == 0:
            return laid_out(constant, self.input)
        (rows, columns), (down, across) = self.patches.window.size, self.window.strides
        channels = self.input.shape[1], self.result.channels
        spread = np.zeros((*channels, rows * down, columns * across), np.float32)
        (height, width), (y_step, x_step) = self.spans, self.window.dilations
        spread[:, :, :height:y_step, :width:x_step] = constant.reshape(*channels, *self.window.size)
        phased = spread.reshape(*channels, rows, down, columns, across)[:, :, ::-1, :, ::-1, :]
        return padded_columns(phased.transpose(3, 5, 2, 4, 0, 1), self.weights)
