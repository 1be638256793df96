"""Walks several strided tensors with one flat index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from slicewright.schedules.cpu.loops import Index, Nest, divide
from slicewright.schedules.workloads import Shape


@dataclass(frozen=True)
class Axes:
    extents: Shape
    strides: tuple[Shape, ...]  # for each axis, its stride in each tensor

    @staticmethod
    def merged(extents: Shape, tensors: Sequence[Shape]) -> "Axes":
        """The fewest axes, at least one, that walk `extents` given each tensor's strides."""
        axes: list[tuple[int, Shape]] = []
        for extent, strides in zip(extents, zip(*tensors, strict=True), strict=True):
            if axes and axes[-1][1] == tuple(extent * stride for stride in strides):
                axes[-1] = axes[-1][0] * extent, strides
            elif extent != 1:
                axes.append((extent, strides))
        axes = axes or [(1, (0,) * len(tensors))]
        return Axes(tuple(extent for extent, _ in axes), tuple(strides for _, strides in axes))

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    def evenly_spaced(self, rows: int) -> bool:
        """Whether every block of `rows` positions lies along the last axis, and so needs one pointer only."""
        return len(self.extents) == 1 or self.extents[-1] % rows == 0

    def offsets(self, nest: Nest, position: Index) -> list[Index]:
        """The offset of `position` in each tensor."""
        digits = []
        for extent in reversed(self.extents[1:]):
            position, digit = map(nest.let, divide(position, extent))
            digits.append(digit)
        digits = [position, *reversed(digits)]
        return [
            nest.let(sum(digit * stride for digit, stride in zip(digits, strides, strict=True)))
            for strides in zip(*self.strides, strict=True)
        ]

    def block_offsets(self, nest: Nest, start: Index, rows: int, count: int) -> list[list[Index]]:
        """`offsets` for `count` positions from `start` on, which lie in one block of `rows`."""
        if not self.evenly_spaced(rows):
            return [self.offsets(nest, start + row) for row in range(count)]
        first = self.offsets(nest, start)
        return [
            [at + row * stride for at, stride in zip(first, self.strides[-1], strict=True)]
            for row in range(count)
        ]
