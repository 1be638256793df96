"""A block keeps some queries of one head in shared memory, and walks through that head's keys and values."""

import math
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.composites import Attention, Matrices
from slicewright.schedules.gpu.access import Cell, Result, laid_out
from slicewright.schedules.gpu.attention.blocking import Blocking, Extents
from slicewright.schedules.gpu.attention.softmax import DROPPED, Softmax
from slicewright.schedules.gpu.attention.tiles import Source, Tile
from slicewright.schedules.gpu.block import Block, Index, both, number, pick, quad
from slicewright.schedules.gpu.kernel import Stage, ceil_div
from slicewright.schedules.gpu.sums import Sums
from slicewright.schedules.workloads import Epilogue, View


def extents_of(workload: Attention, inputs: tuple[View, ...], output: View) -> Extents:
    keys, depth = workload.keys.view(inputs[workload.keys.position]).shape[-2:]
    return Extents(math.prod(output.shape[:-2]), output.shape[-2], keys, depth, output.shape[-1])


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

    def _source(self, matrices: Matrices) -> Source:
        position = matrices.position
        return Source(position, self.starts[position], matrices.view(self.inputs[position]))

    def _write(self, block: Block) -> None:
        workload, first, second = self.workload, self.blocking.scores, self.blocking.results
        head, down = block.unravel(block.index, self._grid)
        top, steps = block.let(down * first.height), ceil_div(self._extents.keys, first.width)
        queries = Tile(
            block, first, self._source(workload.queries), head, (first.height, first.step), first.pitch
        )
        keys, values = (
            Tile(block, tiling, source, head, (tiling.step, tiling.width), tiling.right_pitch)
            for tiling, source in (
                (first, self._source(workload.keys).transposed()),
                (second, self._source(workload.values)),
            )
        )
        masks = [self._source(operand) for operand in workload.operands if isinstance(operand, Matrices)]
        softmax = Softmax(block, workload, self.blocking, self._extents, masks, head, top)
        results = Sums.of(block, second)
        queries.fetch(top, 0)
        keys.fetch(0, 0)
        values.fetch(0, 0)
        queries.stash()
        with block.loop(steps) as step:
            keys.stash()
            values.stash()
            block.barrier()
            with block.when(both(step + 1 < steps)):
                keys.fetch(0, (step + 1) * first.width)
                values.fetch((step + 1) * first.width, 0)
            scores = Sums.of(block, first)
            scores.add_product(queries.shared, keys.shared)
            rows = scores.rows()
            for column, quads in scores.quads():
                for row, sums in zip(rows, quads, strict=True):
                    block.write_quad(softmax.scores, row * softmax.pitch + column, quad(sums))
            block.barrier()
            softmax.weigh(step * first.width)
            block.barrier()
            results.scale([block.read(softmax.by_query, row) for row in results.rows()])
            results.add_product(softmax.weights, values.shared)
            block.barrier()
        softmax.finish()
        block.barrier()
        self._store(block, results, softmax.by_query, head, top)

    def _store(self, block: Block, results: Sums, by_query: tirx.Buffer, head: Index, top: Index) -> None:
        extents, rows = self._extents, results.rows()
        totals = [block.read(by_query, row) for row in rows]
        for column, quads in results.quads():
            cells = []
            for row, total, sums in zip(rows, totals, quads, strict=True):
                values = [pick(tirx.EQ(total, number(DROPPED)), number(0), value / total) for value in sums]
                valid = both(top + row < extents.queries, column < extents.width)
                cells.append(Cell(block.let(head * extents.queries + top + row), column, values, valid))
            Result(self.output, -1, Epilogue(), (), len(self.inputs)).store_quads(block, cells)
