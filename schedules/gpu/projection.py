"""A pointwise convolution that computes its input on the way to shared memory, which saves storing it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from slicewright.schedules.gpu.access import Cell, Result, within
from slicewright.schedules.gpu.block import Block, Index, Run, Value, as_index, both, fma, number, pick, quad
from slicewright.schedules.gpu.convolution import inside
from slicewright.schedules.gpu.kernel import padded_columns
from slicewright.schedules.gpu.matmul import packed_right, with_weights
from slicewright.schedules.gpu.staging import LeftReader, RightReader
from slicewright.schedules.gpu.tiling import Size
from slicewright.schedules.workloads import View, Window


@dataclass(frozen=True)
class Projection(ABC):
    """Buffer 0 is an image that lies in quads, and 1 the filters. What else makes the input comes next."""

    image: View
    result: Result
    weights: str  # their type
    gathered: ClassVar[bool] = False  # as in `Size`

    @property
    def _grid(self) -> tuple[int, ...]:
        return self.result.view.shape[0], *self.result.view.shape[2:]

    @property
    def size(self) -> Size:
        shape = 1, math.prod(self._grid), self.result.channels, self.image.shape[1]
        return with_weights(Size(*shape, self.gathered, scalar=True), self.image, False, self.weights)

    @abstractmethod
    def _pixels(self, block: Block, places: list[list[Index]], channel: Index) -> list[list[Value]]:
        """Four channels at each image, y and x."""

    def left(self, block: Block, batch: Index, rows: list[Index], reach: int) -> LeftReader:
        places, depth = [block.unravel(row, self._grid) for row in rows], self.size.depth

        def read(k: Index) -> list[Run | Value]:
            exists = within(k, depth, 0, reach - 1)
            pixels = self._pixels(block, places, block.let(pick(exists, as_index(k), as_index(0))))
            return [quad([pick(exists, value, number(0)) for value in pixel]) for pixel in pixels]

        return read

    def right(self, block: Block, batch: Index, column: Index, reach: int) -> RightReader:
        return packed_right(block, 1, self.size, 0, column, reach)

    def store(self, block: Block, batch: Index, cells: Sequence[Cell]) -> None:
        self.result.store_quads(block, cells)

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return padded_columns(constant.reshape(self.result.channels, -1).T, self.weights)

    def _offset(self, image: Index, channel: Index, y: Index, x: Index) -> Index:
        return sum(at * stride for at, stride in zip((image, channel, y, x), self.image.strides, strict=True))


@dataclass(frozen=True)
class AfterGate(Projection):
    """Buffer 2 has a factor for each channel."""

    gate: str  # its type

    def _pixels(self, block: Block, places: list[list[Index]], channel: Index) -> list[list[Value]]:
        buffer, factors = (
            block.buffer(0, self.image.dtype),
            block.read_lanes(block.buffer(2, self.gate), channel, 4),
        )
        pixels = (block.read_lanes(buffer, self._offset(image, channel, y, x), 4) for image, y, x in places)
        return [[value * factor for value, factor in zip(pixel, factors, strict=True)] for pixel in pixels]


@dataclass(frozen=True)
class AfterDepthwise(Projection):
    """Buffer 2 has the depthwise filters. The operands of their epilogue, which is `between`'s, follow."""

    window: Window
    between: Result
    gathered: ClassVar[bool] = True

    def _pixels(self, block: Block, places: list[list[Index]], channel: Index) -> list[list[Value]]:
        window, buffer = self.window, block.buffer(0, self.image.dtype)
        sums = [[number(0)] * 4 for _ in places]
        for tap, shifts in enumerate(np.ndindex(*window.size)):
            weights = block.read_lanes(block.buffer(2), tap * self.size.depth + channel, 4)
            for totals, (image, *cell) in zip(sums, places, strict=True):
                y, x = (
                    cell[i] * window.strides[i] + (shifts[i] * window.dilations[i] - window.pads[i])
                    for i in (0, 1)
                )
                valid = both(
                    *(inside(self.image, window, self._grid[1:], i, at) for i, at in enumerate((y, x)))
                )
                values = block.read_lanes(buffer, self._offset(image, channel, y, x), 4, valid)
                totals[:] = [block.let(fma(*three)) for three in zip(values, weights, totals, strict=True)]
        return self.between.finished(block, [Cell(0, channel, totals) for totals in sums])

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        if operand == 2:
            return constant.reshape(self.size.depth, -1).T
        return super().pack(operand, constant) if operand == 1 else self.between.pack(operand, constant)
