"""Cuts a channels-last image into tiles and transforms them, each into one run of memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.loops import LINE, Index, Nest, divide, index, maximum, minimum, splat, unravel
from slicewright.schedules.cpu.winograd.tiles import Patch, multiply, transform_columns
from slicewright.schedules.winograd.definition import Operand, Winograd
from slicewright.schedules.workloads import View


@dataclass(frozen=True, eq=False)
class TiledImage:
    definition: Winograd
    operand: Operand  # the input or, as "filter", the output's gradient
    view: View

    @property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        return self.definition.matrices(self.operand)

    @property
    def channels(self) -> int:
        return self.view.shape[1]

    @property
    def lines(self) -> int:
        return -(-self.channels // LINE)

    def transform(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        tiles: Sequence[Index],
        channels: Sequence[Index],
        lanes: int,
        target: tirx.Buffer,
        address: Callable[[Index, Index], Index],
    ) -> None:
        """Transform ranges of tiles and channels. Points go `LINE` apart from `address(tile, channel)` on.

        Both numbers count from the start of their range.
        """
        image_stride, _, row_stride, _ = self.view.strides
        source = operands[0 if self.operand == "input" else 1]
        with nest.loop(tiles[1] - tiles[0]) as tile:
            image, *first = self.definition.locate(nest.let(index(tiles[0] + tile)), unravel)
            y, x = (nest.let(index(at)) for at in self.definition.corner(self.operand, *first))
            with nest.loop(divide(channels[1] - channels[0] + (lanes - 1), lanes)[0]) as vector:
                start = nest.let(image * image_stride + y * row_stride + channels[0] + vector * lanes)
                patch = self._transform_rows(nest, source, start, y, x, lanes)
                at, width = nest.let(address(tile, vector * lanes)), len(self.matrices[1])
                transform_columns(
                    nest,
                    self.matrices[0],
                    width,
                    lambda i, j: patch[i, j],
                    lambda i, j, value: nest.store(target, at + (j + i * width) * LINE, value),
                )

    def _transform_rows(
        self, nest: Nest, source: tirx.Buffer, start: Index, y: Index, x: Index, lanes: int
    ) -> Patch:
        (height, width), (row_stride, pitch) = self.view.shape[2:], self.view.strides[2:]
        rows, (points, columns) = self.matrices[0].shape[1], self.matrices[1].shape
        patch, zero = Patch(nest, rows, points, lanes), splat(0.0, lanes)

        def fill(inside: bool) -> None:
            with nest.loop(rows) as i:
                with nest.when(tirx.all(y + i >= 0, y + i < height)):
                    row, values = nest.let(start + i * row_stride), []
                    for j in range(columns):
                        column = x + j if inside else minimum(maximum(x + j, 0), width - 1)
                        value = nest.load(source, row + column * pitch, lanes)
                        keep = splat((column == x + j).astype("float32"), lanes)
                        values.append(value if inside else value * keep)
                    for j in range(columns, columns + self.definition.steps[1]):
                        nest.prefetch(source, row + (x + j) * pitch, 2)
                    for j, value in enumerate(multiply(nest, self.matrices[1], values)):
                        patch[i, j] = value
                with nest.otherwise():
                    for j in range(points):
                        patch[i, j] = zero

        with nest.when(tirx.all(x >= 0, x + columns <= width)):
            fill(inside=True)
        with nest.otherwise():
            fill(inside=False)
        return patch
