"""Winograd convolution in three launches of `q` threads a block.

In the two transforms a thread owns one tile of one channel and holds it in its own registers; a block's
threads take neighbouring channels. Between them, the t * t products are one batch, which fills the device
even for one small image. The transformed tensors lie as [position in the tile][tile][channel].
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slicewright.schedules.gpu.access import Cell, Line, Result, laid_out, within
from slicewright.schedules.gpu.block import Block, Index, Value, both, fma, number
from slicewright.schedules.gpu.kernel import Stage, ceil_div, padded_columns
from slicewright.schedules.gpu.matmul import packed_right
from slicewright.schedules.gpu.product import product_stages, store_packed
from slicewright.schedules.gpu.tiling import Size, Tiling
from slicewright.schedules.gpu.winograd_search import Tiles
from slicewright.schedules.winograd.sums import shared_sums
from slicewright.schedules.workloads import View


def transformed(block: Block, matrix: np.ndarray, values: Sequence[Value]) -> list[Value]:
    """`matrix @ values`, with sums that rows share computed once."""

    def add_up(terms: list[tuple[float, Value]]) -> Value:
        if not terms:
            return number(0)
        (scale, total), *rest = terms
        total = total if scale == 1 else total * number(scale)
        for scale, value in rest:
            total = total + value if scale == 1 else fma(value, number(scale), total)
        return block.let(total)

    return shared_sums(matrix).evaluate(values, add_up)


@dataclass(frozen=True)
class PackedProduct:
    """A batch of products between three buffers, in each of which the matrices follow one another.

    The rows of the right one and of the sums are padded to whole quads.
    """

    size: Size
    buffers: tuple[int, int, int]  # left, right, sums

    def left(
        self, block: Block, batch: Index, rows: list[Index], reach: int
    ) -> Callable[[Index], list[Value]]:
        depth = self.size.depth
        line = Line(block.buffer(self.buffers[0]), 1, depth, reach, depth % 4 == 0)
        starts = [block.let((batch * self.size.rows + row) * depth) for row in rows]
        return lambda k: [line.read(block, start, k) for start in starts]

    def right(self, block: Block, batch: Index, column: Index, reach: int) -> Callable[[Index], Value]:
        return packed_right(block, self.buffers[1], self.size, batch, column, reach)

    def store(self, block: Block, batch: Index, cells: Sequence[Cell]) -> None:
        store_packed(block, self.buffers[2], self.size, batch, cells)


@dataclass(frozen=True)
class WinogradKernel:
    input: View
    result: Result
    tiles: Tiles
    tiling: Tiling

    @property
    def temporaries(self) -> tuple[int, ...]:
        size = self.tiles.size
        return 4 * size.batch * size.rows * size.depth, 4 * size.batch * size.rows * self._sums_pitch

    @property
    def _sums_pitch(self) -> int:
        return 4 * ceil_div(self.result.channels, 4)

    def stages(self) -> list[Stage]:
        size, q, first = self.tiles.size, self.tiling.q, self.result.buffer + 1
        product = PackedProduct(size, (first, 1, first + 1))
        return [
            Stage("winograd_input", ceil_div(size.rows * size.depth, q), q, self._transform_input),
            *product_stages("winograd_product", product, self.tiling, partials=first + 2),
            Stage("winograd_output", ceil_div(size.rows * size.columns, q), q, self._transform_output),
        ]

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        if operand != 1:
            return self.result.pack(operand, constant) if operand else laid_out(constant, self.input)
        size, (vertical, horizontal) = self.tiles.size, self.tiles.transforms
        matrix = np.kron(vertical.filter, horizontal.filter)
        taps = constant.reshape(size.columns, size.depth, -1).T.reshape(matrix.shape[1], -1)
        filters = (matrix @ taps).astype(np.float32)
        return padded_columns(filters.reshape(size.batch, size.depth, size.columns))

    def _transform_input(self, block: Block) -> None:
        tiles, strides, t = self.tiles, self.input.strides, self.tiles.t
        count = tiles.size.rows * tiles.size.depth
        with block.item(count) as item:
            image, *cell, channel = block.unravel(item, (*tiles.grid, tiles.size.depth))
            corner, inside = [], []
            for axis, step in enumerate(tiles.outputs):
                pad, last = tiles.conv.window.pads[axis], (tiles.grid[1 + axis] - 1) * step
                corner.append(block.let(cell[axis] * step - pad))
                extent = self.input.shape[2 + axis]
                inside.append([within(corner[-1] + i, extent, i - pad, last + i - pad) for i in range(t)])
            at = image, channel, *corner
            start = block.let(sum(index * stride for index, stride in zip(at, strides, strict=True)))
            rows = []
            for i in range(t):
                offsets = [start + (i * strides[2] + j * strides[3]) for j in range(t)]
                valid = [both(inside[0][i], column) for column in inside[1]]
                values = [block.read(block.buffer(0), *place) for place in zip(offsets, valid, strict=True)]
                rows.append(transformed(block, tiles.transforms[1].input, values))
            for j in range(t):
                column = transformed(block, tiles.transforms[0].input, [row[j] for row in rows])
                for i, value in enumerate(column):
                    block.write(block.buffer(self.result.buffer + 1), item + (i * t + j) * count, value)

    def _transform_output(self, block: Block) -> None:
        tiles, t = self.tiles, self.tiles.t
        _, channels, height, width = self.result.view.shape
        sums, plane = block.buffer(self.result.buffer + 2), tiles.size.rows * self._sums_pitch
        with block.item(math.prod(tiles.grid) * channels) as item:
            tile, channel = block.unravel(item, (tiles.size.rows, channels))
            image, down, across = block.unravel(tile, tiles.grid)
            start = block.let(tile * self._sums_pitch + channel)
            columns = []
            for j in range(t):
                values = [block.read(sums, start + (i * t + j) * plane) for i in range(t)]
                columns.append(transformed(block, tiles.transforms[0].output, values))
            tall, wide = tiles.outputs
            top, left = block.let(down * tall), block.let(across * wide)
            corner = block.let((image * height + top) * width + left)
            cells = []
            for i in range(min(tall, height)):
                row = transformed(block, tiles.transforms[1].output, [column[i] for column in columns])
                for j, value in enumerate(row[:width]):
                    valid = both(
                        i < (height % tall or tall) or top + i < height,
                        j < (width % wide or wide) or left + j < width,
                    )
                    cells.append(Cell(corner + (i * width + j), channel, [value], valid))
            self.result.store(block, cells)
