"""A block keeps some queries of one head in shared memory, and walks through that head's keys and values."""

import math
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.composites import Attention, Matrices
from slicewright.schedules.gpu.access import Cell, Result, laid_out
from slicewright.schedules.gpu.attention.blocking import Blocking, Extents
from slicewright.schedules.gpu.attention.scores import DROPPED, Scores
from slicewright.schedules.gpu.attention.teams import attend_in_teams
from slicewright.schedules.gpu.attention.tiles import Source
from slicewright.schedules.gpu.attention.warps import attend_in_warps
from slicewright.schedules.gpu.block import Block, Index, both, number, pick
from slicewright.schedules.gpu.kernel import Stage, ceil_div
from slicewright.schedules.workloads import Epilogue, View


def extents_of(workload: Attention, inputs: tuple[View, ...], output: View) -> Extents:
    keys, depth = workload.keys.view(inputs[workload.keys.position]).shape[-2:]
    return Extents(math.prod(output.shape[:-2]), output.shape[-2], keys, depth, output.shape[-1])


def sources_of(workload: Attention, inputs: tuple[View, ...], starts: tuple[int, ...]) -> list[Source]:
    """The queries, the keys, the values, and the masks."""
    operands = workload.queries, workload.keys, workload.values, *workload.operands
    return [
        Source(x.position, starts[x.position], x.view(inputs[x.position]))
        for x in operands
        if isinstance(x, Matrices)
    ]


@dataclass(frozen=True)
class AttentionKernel:
    workload: Attention
    inputs: tuple[View, ...]  # the composite's
    starts: tuple[int, ...]  # of each in its buffer, in elements
    output: View
    blocking: Blocking
    temporaries: tuple[int, ...] = ()

    @property
    def _extents(self) -> Extents:
        return extents_of(self.workload, self.inputs, self.output)

    @property
    def _grid(self) -> tuple[int, int]:
        return self._extents.heads, ceil_div(self._extents.queries, self.blocking.scores.height)

    def stages(self) -> list[Stage]:
        return [Stage("attention", math.prod(self._grid), self.blocking.scores.q, self._write)]

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return laid_out(constant, self.inputs[operand])

    def _write(self, block: Block) -> None:
        workload, extents, first = self.workload, self._extents, self.blocking.scores
        head, down = block.unravel(block.index, self._grid)
        top, sources = block.let(down * first.height), sources_of(workload, self.inputs, self.starts)

        def scores_of(row: Index) -> Scores:
            return Scores(block, workload, extents, first.width, sources[3:], head, top + row)

        attend = attend_in_warps if self.blocking.in_warps else attend_in_teams
        results, divisors = attend(block, self.blocking, extents, sources, head, top, scores_of)
        rows, dropped = results.rows(), [block.let(tirx.EQ(x, number(DROPPED))) for x in divisors]
        factors = [block.let(number(1) / divisor) for divisor in divisors]
        for column, quads in results.quads():
            cells = []
            for row, is_dropped, factor, sums in zip(rows, dropped, factors, quads, strict=True):
                values = [pick(is_dropped, number(0), value * factor) for value in sums]
                valid = both(top + row < extents.queries, column < extents.width)
                cells.append(Cell(block.let(head * extents.queries + top + row), column, values, valid))
            Result(self.output, -1, Epilogue(), (), len(self.inputs)).store_quads(block, cells)
