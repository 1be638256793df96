"""Writes the transforms. A thread owns one tile of one channel, and holds it in its own registers.

A block's threads take neighbouring channels. Transformed tensors lie as [point][tile][channel].
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from slicewright.schedules.gpu.access import within
from slicewright.schedules.gpu.block import Block, Index, Value, both, fma, number, pick
from slicewright.schedules.gpu.kernel import Stage, ceil_div
from slicewright.schedules.gpu.winograd.tiles import Tiles
from slicewright.schedules.winograd.definition import Operand
from slicewright.schedules.winograd.layer import Normalisation
from slicewright.schedules.winograd.sums import shared_sums
from slicewright.schedules.workloads import View


def _multiplied(block: Block, matrix: np.ndarray, values: Sequence[Value]) -> list[Value]:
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


def transformed(block: Block, tiles: Tiles, kind: Operand, read: Callable[[int, int], Value]) -> list[Value]:
    """The 2-D transform of the values `read(row, column)`, row after row."""
    vertical, horizontal = tiles.definition.matrices(kind)
    rows = [
        _multiplied(block, horizontal, [read(i, j) for j in range(horizontal.shape[1])])
        for i in range(vertical.shape[1])
    ]
    columns = [_multiplied(block, vertical, column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def from_points(block: Block, tiles: Tiles, buffer: int, start: Index, plane: int) -> list[Value]:
    """The output transform of the sums that lie `plane` apart."""
    start = block.let(start)

    def read(i: int, j: int) -> Value:
        return block.read(block.buffer(buffer), start + (i * tiles.t + j) * plane)

    return transformed(block, tiles, "output", read)


def write_points(
    block: Block, buffer: int, start: Index, plane: int, values: Sequence[Value], dtype: str = "float32"
) -> None:
    start = block.let(start)
    for point, value in enumerate(values):
        block.write(block.buffer(buffer, dtype), start + point * plane, value)


def each(name: str, shape: Sequence[int], q: int, write: Callable[..., None]) -> Stage:
    """A launch in which a thread runs `write(block, *coordinates)` for one place in `shape`."""
    count = math.prod(shape)

    def body(block: Block) -> None:
        with block.item(count) as item:
            write(block, *block.unravel(item, shape))

    return Stage(name, ceil_div(count, q), q, body)


@dataclass(frozen=True)
class Images:
    """A batch that is read tile by tile: the input or, as `"filter"`, the output's gradient.

    A normalisation cancels any constant that a channel of the padded input is shifted by. So for one, the
    channel's middle pixel is subtracted, and a large mean never meets the transforms' rounding.
    """

    view: View
    buffer: int
    tiles: Tiles
    kind: Literal["input", "filter"] = "input"
    centred: Normalisation | None = None

    def pivot(self, block: Block, image: Index, channel: Index) -> Value:
        at = (image if self.centred == "instance" else 0), channel, *(n // 2 for n in self.view.shape[2:])
        return block.read(block.buffer(self.buffer, self.view.dtype), self._offset(block, at))

    def tile(self, block: Block, tile: Index, channel: Index) -> list[Value]:
        """Transformed. What lies outside the image is zero."""
        tiles, definition, strides = self.tiles, self.tiles.definition, self.view.strides
        image, *first = definition.locate(tile, block.unravel)
        corner = [block.let(at) for at in definition.corner(self.kind, *first)]
        last = [(count - 1) * step for count, step in zip(definition.grid[1:], definition.steps, strict=True)]
        lowest, highest = definition.corner(self.kind, 0, 0), definition.corner(self.kind, *last)
        inside, needed = [], []
        for axis, matrix in enumerate(definition.matrices(self.kind)):
            pixels, extent = range(matrix.shape[1]), self.view.shape[2 + axis]
            inside.append(
                [within(corner[axis] + i, extent, lowest[axis] + i, highest[axis] + i) for i in pixels]
            )
            padded = definition.output[2 + axis] + definition.size[axis] - 1
            needed.append([within(first[axis] + i, padded, i, last[axis] + i) for i in pixels])
        start = self._offset(block, (image, channel, *corner))
        pivot = self.pivot(block, image, channel) if self.centred else None

        def read(i: int, j: int) -> Value:
            offset = start + (i * strides[2] + j * strides[3])
            value = block.read(
                block.buffer(self.buffer, self.view.dtype), offset, both(inside[0][i], inside[1][j])
            )
            if pivot is None:
                return value
            # Pixels that no output needs stay zero, since their rounding errors would spread over the tile.
            return block.let(pick(both(needed[0][i], needed[1][j]), value - pivot, number(0)))

        return transformed(block, tiles, self.kind, read)

    def stage(self, name: str, q: int, target: int, pitch: int) -> Stage:
        """Transforms every tile into buffer `target`, whose rows are `pitch` apart."""
        return each(name, (self.tiles.count, self.view.shape[1]), q, partial(self._write, target, pitch))

    def _write(self, target: int, pitch: int, block: Block, tile: Index, channel: Index) -> None:
        values = self.tile(block, tile, channel)
        write_points(
            block, target, tile * pitch + channel, self.tiles.count * pitch, values, self.tiles.dtype
        )

    def _offset(self, block: Block, at: Sequence[Index]) -> Index:
        return block.let(sum(index * stride for index, stride in zip(at, self.view.strides, strict=True)))
