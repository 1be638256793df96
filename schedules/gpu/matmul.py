"""Dense layers and products of two run-time tensors, and the kernel that runs any `Product`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from slicewright.schedules.gpu.access import Cell, Line, Result, in_octets, in_quads, laid_out, within
from slicewright.schedules.gpu.block import Block, Index, Run
from slicewright.schedules.gpu.kernel import Stage, ceil_div, padded_columns, rounded_weights
from slicewright.schedules.gpu.product import Product, partial_bytes, product_stages
from slicewright.schedules.gpu.staging import LeftReader, RightReader
from slicewright.schedules.gpu.tiling import Size, Tiling
from slicewright.schedules.workloads import View


class LayerProduct(Product, Protocol):
    """A product that is a whole layer: buffers 0 and 1 are its operands."""

    @property
    def result(self) -> Result: ...

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class ProductKernel:
    name: str
    product: LayerProduct
    tiling: Tiling

    @property
    def temporaries(self) -> tuple[int, ...]:
        return (partial_bytes(self.product.size, self.tiling),)

    def stages(self) -> list[Stage]:
        return product_stages(self.name, self.product, self.tiling, self.product.result.buffer + 1)

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        packed = (self.product if operand < self.product.result.first else self.product.result).pack(
            operand, constant
        )
        return rounded_weights(packed, self.tiling.micro_kernel) if operand == 1 else packed


def packed_right(
    block: Block, buffer: int, size: Size, batch: Index, column: Index, reach: int
) -> RightReader:
    """`Product.right` for matrices that lie one after the other, with `padded_columns`."""
    pitch = 4 * ceil_div(size.columns, 4)
    start = block.let(batch * size.depth * pitch + column)
    return lambda k: Run(
        block.buffer(buffer, size.types[1]), start + k * pitch, within(k, size.depth, 0, reach - 1)
    )


def with_weights(size: Size, left: View, left_octets: bool, weights: str) -> Size:
    """`size` with its matrices' types, where the right one is packed in the type `weights`."""
    octets = left_octets, weights == "float16" and size.columns % 8 == 0
    return replace(size, types=(left.dtype, weights), octets=octets, constant=True)


def _rows_of(block: Block, view: View, reach: int) -> Line:
    return Line(block.buffer(0, view.dtype), view.strides[-1], view.shape[-1], reach, in_quads(view, -1))


@dataclass(frozen=True)
class DenseProduct:
    input: View
    result: Result
    weights: str = "float32"  # their type

    @property
    def size(self) -> Size:
        *leading, depth = self.input.shape
        size = Size(1, math.prod(leading), self.result.channels, depth, scalar=not in_quads(self.input, -1))
        return with_weights(size, self.input, in_octets(self.input, -1), self.weights)

    def left(self, block: Block, batch: Index, rows: list[Index], reach: int) -> LeftReader:
        view = self.input
        line = _rows_of(block, view, reach)
        starts = [block.offset(row, view.shape[:-1], view.strides[:-1]) for row in rows]
        return lambda k: [line.read(block, start, k) for start in starts]

    def right(self, block: Block, batch: Index, column: Index, reach: int) -> RightReader:
        return packed_right(block, 1, self.size, 0, column, reach)

    def store(self, block: Block, batch: Index, cells: Sequence[Cell]) -> None:
        self.result.store_quads(block, cells)

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return padded_columns(constant, self.weights) if operand else laid_out(constant, self.input)


@dataclass(frozen=True)
class MatMulProduct:
    first: View
    second: View
    result: Result

    @property
    def size(self) -> Size:
        *leading, rows, columns = self.result.view.shape
        return Size(
            math.prod(leading),
            rows,
            columns,
            self.first.shape[-1],
            scalar=not in_quads(self.first, -1),
            types=(self.first.dtype, self.second.dtype),
            octets=(in_octets(self.first, -1), in_octets(self.second, -1)),
        )

    def left(self, block: Block, batch: Index, rows: list[Index], reach: int) -> LeftReader:
        view = self.first
        line = _rows_of(block, view, reach)
        matrix = self._matrix(block, view, batch)
        starts = [block.let(matrix + row * view.strides[-2]) for row in rows]
        return lambda k: [line.read(block, start, k) for start in starts]

    def right(self, block: Block, batch: Index, column: Index, reach: int) -> RightReader:
        view = self.second
        depth, columns = view.shape[-2:]
        buffer, padded = block.buffer(1, view.dtype), 4 * ceil_div(columns, 4)
        line = Line(buffer, view.strides[-1], columns, padded, in_quads(view, -1))
        matrix = self._matrix(block, view, batch)
        return lambda k: line.read(
            block, matrix + k * view.strides[-2], column, within(k, depth, 0, reach - 1)
        )

    def store(self, block: Block, batch: Index, cells: Sequence[Cell]) -> None:
        self.result.store_quads(
            block, [replace(cell, row=batch * self.size.rows + cell.row) for cell in cells]
        )

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return laid_out(constant, self.second if operand else self.first)

    def _matrix(self, block: Block, view: View, batch: Index) -> Index:
        """Where an operand's matrix for `batch` starts. A broadcast axis has a stride of zero."""
        leading = self.result.view.shape[:-2]
        own = zip(view.shape[:-2], view.strides[:-2], strict=True)
        strides = [stride if extent != 1 else 0 for extent, stride in own]
        return block.offset(batch, leading, [0] * (len(leading) - len(strides)) + strides)
