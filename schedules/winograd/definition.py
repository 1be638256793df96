"""Winograd's four stages, defined once for any tile, filter size and element type.

`compute` is the algorithm as tensor expressions. Its stages find their tiles with `locate` and `corner`, and
multiply by `matrices`. The hand-written CPU and GPU kernels call the same methods, and add only the order of
the loops and the layout in memory. The tests hold each of them against `compute`, lowered with no schedule.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from tvm import te, tirx

from slicewright.schedules.sizes import least
from slicewright.schedules.winograd.transforms import Transform, transform, whole_transform
from slicewright.schedules.workloads import Shape
from slicewright.targets.micro_kernels import FMA, MicroKernel

Index = Any  # a Python int or a TIR expression
Value = Any  # a TIR expression
Operand = Literal["input", "filter", "output"]
Unravel = Callable[[Index, Shape], Sequence[Index]]  # an index's coordinates, in a target's own arithmetic


@dataclass(frozen=True)
class Winograd:
    """A convolution of stride 1 and one group, cut into tiles. Pairs are vertical, then horizontal.

    Backward-data is such a convolution too. With `gradient` it is backward-weights: the output's gradient,
    cut into tiles, takes the filters' place, and the result is the filters' gradient.
    """

    output: Shape  # N, K, H, W of the forward pass
    size: tuple[int, int]  # of a filter
    pad: tuple[int, int]  # before the image; a negative one crops it
    tile: tuple[int, int]  # of the input
    micro_kernel: MicroKernel = FMA  # gives the types of the transformed operands and of the sums
    gradient: bool = False
    dilations: tuple[int, int] = (1, 1)  # a tile's pixels lie this far apart, in the input and in the output

    @cached_property
    def transforms(self) -> tuple[Transform, Transform]:
        make = whole_transform if np.issubdtype(self.micro_kernel.sums, np.integer) else transform
        vertical, horizontal = map(make, self.tile, self.size)
        return (vertical.transposed, horizontal.transposed) if self.gradient else (vertical, horizontal)

    def matrices(self, operand: Operand) -> tuple[np.ndarray, np.ndarray]:
        """A tile of `operand` is transformed to `vertical @ tile @ horizontal.T`."""
        return getattr(self.transforms[0], operand), getattr(self.transforms[1], operand)

    @cached_property
    def points(self) -> int:
        """The values of a transformed tile."""
        return self.tile[0] * self.tile[1]

    @cached_property
    def steps(self) -> tuple[int, int]:
        """A tile's outputs, and so the distance to the next tile."""
        return self.tile[0] - self.size[0] + 1, self.tile[1] - self.size[1] + 1

    @cached_property
    def grid(self) -> tuple[int, int, int]:
        """Tiles are numbered by image, row and column. The last ones may hang over the edge."""
        images, _, height, width = self.output
        rows, columns = map(_tile_count, (height, width), self.steps, self.dilations)
        return images, rows, columns

    @cached_property
    def tiles(self) -> int:
        return self.grid[0] * self.grid[1] * self.grid[2]

    def locate(self, tile: Index, unravel: Unravel) -> tuple[Index, Index, Index]:
        """The image, row and column of a tile's first output."""
        image, *place = unravel(tile, self.grid)

        def first(number: Index, step: int, dilation: int) -> Index:
            block, phase = unravel(number, (1, dilation)) if dilation > 1 else (number, 0)
            return block * (step * dilation) + phase

        y, x = map(first, place, self.steps, self.dilations)
        return image, y, x

    def number(self, image: Index, row: Index, column: Index) -> Index:
        """Of the tile at that place in the grid."""
        return (image * self.grid[1] + row) * self.grid[2] + column

    def corner(self, operand: Operand, y: Index, x: Index) -> tuple[Index, Index]:
        """Where a tile of `operand` starts, if its first output is at `y`, `x`: perhaps in the padding."""
        top, left = self.pad if operand == "input" else (0, 0)
        return y - top, x - left

    def constant_filters(self, filters: np.ndarray) -> np.ndarray:
        """The filter stage, done when compiling and in float64: (R, S, ...) becomes (points, ...)."""
        matrix = np.kron(*self.matrices("filter"))
        points = matrix @ filters.astype(np.float64, order="C").reshape(matrix.shape[1], -1)
        return points.astype(self.micro_kernel.right).reshape(-1, *filters.shape[2:])

    def compute(self, image: te.Tensor, filters: te.Tensor) -> te.Tensor:
        """`image` is (N, C, H, W). `filters` are (K, C, R, S) or, with `gradient`, the output's gradient."""
        return self._output_stage(self._product_stage(self._input_stage(image), self._filter_stage(filters)))

    def _input_stage(self, image: te.Tensor) -> te.Tensor:
        """[point's row][point's column][tile][channel]."""
        return self._transformed("input", self._cut("input", image), self.micro_kernel.left)

    def _filter_stage(self, filters: te.Tensor) -> te.Tensor:
        """[point's row][point's column][channel or, with `gradient`, tile][filter]."""
        if self.gradient:
            taps = self._cut("filter", filters)
        else:
            count, channels, *size = filters.shape
            taps = te.compute((*size, channels, count), lambda r, s, c, k: filters[k, c, r, s], "taps")
        return self._transformed("filter", taps, self.micro_kernel.right)

    def _product_stage(self, tiles: te.Tensor, filters: te.Tensor) -> te.Tensor:
        """A matrix product for each point. It sums over the channels or, with `gradient`, over the tiles."""
        depth, sums = te.reduce_axis((0, filters.shape[2]), "depth"), self.micro_kernel.sums

        def product(i: Index, j: Index, row: Index, k: Index) -> Value:
            left = tiles[i, j, depth, row] if self.gradient else tiles[i, j, row, depth]
            return te.sum(left.astype(sums) * filters[i, j, depth, k].astype(sums), depth)

        rows = tiles.shape[3 if self.gradient else 2]
        return te.compute((*self.tile, rows, filters.shape[3]), product, "products")

    def _output_stage(self, products: te.Tensor) -> te.Tensor:
        tiles = self._transformed("output", products, self.micro_kernel.sums)
        scale = math.prod(one.scale for one in self.transforms)

        def result(a: Index, b: Index, y: Index, x: Index) -> Value:
            if self.gradient:
                value = tiles[y, x, b, a]
            else:
                (row, i), (column, j) = map(_place, (y, x), self.steps, self.dilations)
                value = tiles[i, j, self.number(a, row, column), b]
            return value if scale == 1 else value // scale

        shape = (products.shape[3], products.shape[2], *self.size) if self.gradient else self.output
        return te.compute(shape, result, "result")

    def _cut(self, operand: Operand, image: te.Tensor) -> te.Tensor:
        """[row][column][tile][channel]. What lies outside the image is zero."""
        _, channels, height, width = image.shape

        def pixel(i: Index, j: Index, tile: Index, channel: Index) -> Value:
            number, *first = self.locate(tile, _unravel)
            top, left = self.corner(operand, *first)
            y, x = top + i * self.dilations[0], left + j * self.dilations[1]
            inside = tirx.all(y >= 0, y < height, x >= 0, x < width)
            return tirx.if_then_else(inside, image[number, channel, y, x], tirx.const(0, image.dtype))

        rows, columns = (matrix.shape[1] for matrix in self.matrices(operand))
        return te.compute((rows, columns, self.tiles, channels), pixel, f"{operand}_tiles")

    def _transformed(self, operand: Operand, tiles: te.Tensor, dtype: str) -> te.Tensor:
        """Two 1-D passes over the first two axes, in the type of the sums."""
        sums = self.micro_kernel.sums
        vertical, horizontal = (_constant(matrix, sums) for matrix in self.matrices(operand))
        r, s = te.reduce_axis((0, tiles.shape[0]), "r"), te.reduce_axis((0, tiles.shape[1]), "s")
        rows = te.compute(
            (tiles.shape[0], horizontal.shape[0], *tiles.shape[2:]),
            lambda i, j, a, b: te.sum(horizontal[j, s] * tiles[i, s, a, b].astype(sums), s),
            f"{operand}_rows",
        )
        points = te.compute(
            (vertical.shape[0], *rows.shape[1:]),
            lambda i, j, a, b: te.sum(vertical[i, r] * rows[r, j, a, b], r),
            f"{operand}_points",
        )
        return te.compute(points.shape, lambda i, j, a, b: points[i, j, a, b].astype(dtype), operand)


def _tile_count(extent: int, step: int, dilation: int) -> int:
    """With a dilation, that many tiles in a row are woven together, each starting a pixel after the last."""
    if dilation == 1:
        return -(-extent // step)
    blocks, rest = divmod(extent, step * dilation)
    return blocks * dilation + least(rest, dilation)


def _place(output: Index, step: int, dilation: int) -> tuple[Index, Index]:
    """Along one axis: the tile that holds an output, and where in it."""
    return output // (step * dilation) * dilation + output % dilation, output // dilation % step


def _unravel(tile: Index, grid: Shape) -> Sequence[Index]:
    return [tile] if len(grid) == 1 else [*_unravel(tile // grid[-1], grid[:-1]), tile % grid[-1]]


def _constant(matrix: np.ndarray, dtype: str) -> te.Tensor:
    def element(i: Index, j: Index) -> Value:
        value = tirx.const(0, dtype)
        for row, column in np.argwhere(matrix).tolist():
            coefficient = tirx.const(matrix[row, column].astype(dtype).item(), dtype)
            value = tirx.Select(i * matrix.shape[1] + j == row * matrix.shape[1] + column, coefficient, value)
        return value

    return te.compute(matrix.shape, element, "matrix")
