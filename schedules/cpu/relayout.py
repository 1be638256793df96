"""Copies a caller's image to or from channels-last order, and touches no byte outside either."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, divide, share
from slicewright.schedules.cpu.shuffles import load_first, transpose

_FLOATS_A_TASK = 1 << 15


@dataclass(frozen=True)
class Relayout:
    """Transposes each of `count` matrices of `rows` x `columns`. With one row it is a plain copy.

    Operands: the source and the target, both without gaps.
    """

    count: int
    rows: int
    columns: int
    lanes: int
    temporary = 0

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def stages(self) -> list[Stage]:
        return [Stage(lambda: define(["float32"] * 2, self._task), self.count * self._parts)]

    @property
    def _long(self) -> int:
        return max(self.rows, self.columns)

    @property
    def _parts(self) -> int:
        """A task takes a part of one matrix's longer side."""
        return min(-(-self._long // self.lanes), -(-self.rows * self.columns // _FLOATS_A_TASK))

    def _task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], _: tirx.Buffer, __: tirx.Buffer, task: Value
    ) -> None:
        (source, target), lanes, short = operands, self.lanes, min(self.rows, self.columns)
        matrix, part = divide(task, self._parts)
        start = nest.let(matrix * (self.rows * self.columns))

        def copy(block: Index, count: int) -> None:
            at = start + block * lanes
            nest.store(target, at, load_first(nest, source, at, count, lanes), count)

        def transpose_block(outer: Index, length: int, inner: Index, breadth: int) -> None:
            sides = (outer * lanes, length), (inner * lanes, breadth)
            (row, height), (column, width) = sides if self.rows > self.columns else sides[::-1]
            at = nest.let(start + row * self.columns + column)
            rows = [load_first(nest, source, at + i * self.columns, width, lanes) for i in range(height)]
            at = nest.let(start + column * self.rows + row)
            for j, values in enumerate(transpose(nest, rows, lanes)[:width]):
                nest.store(target, at + j * self.rows, values, height)

        def transpose_band(outer: Index, length: int) -> None:
            nest.blocks(short, lanes, 0, -(-short // lanes), partial(transpose_block, outer, length))

        first, last = share(-(-self._long // lanes), self._parts, part)
        nest.blocks(self._long, lanes, first, last, copy if short == 1 else transpose_band)
