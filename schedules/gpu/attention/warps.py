"""Attention on float16 tensors, where a warp takes 16 queries and their scores never leave its registers.

The tensor cores leave a query's scores with four lanes, just as the next product wants its left operand.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from tvm import tirx

from slicewright.schedules.gpu.attention.blocking import Blocking, Extents
from slicewright.schedules.gpu.attention.scores import Scores
from slicewright.schedules.gpu.attention.tiles import CopiedTile, Source
from slicewright.schedules.gpu.block import Block, Index, Value, as_index, number, pick, quad
from slicewright.schedules.gpu.kernel import ceil_div
from slicewright.schedules.gpu.sums import Float16Sums, Sums


class _Products(Float16Sums):
    """Of the queries with keys, which lie a row each."""

    def _right_fragments(self, right: tirx.Buffer, slot: Index, k: Index) -> list[list[Value]]:
        block, tiling, lane = self._block, self._tiling, self._lane
        key = slot * tiling.width + (lane & 7) + 8 * (lane >> 4)
        start, fragments = block.let(key * tiling.pitch + k + (lane & 8)), []
        for first in range(0, tiling.width, 16):
            registers = block.lanes(block.load("load_matrices", right, start + first * tiling.pitch))
            fragments += [registers[:2], registers[2:]]
        return fragments

    def by_row(self) -> list[list[tuple[Index, Value]]]:
        """This thread's columns and sums, for both of its rows."""
        pairs = [self.pairs(matrix) for matrix in range(self._tiling.columns // 2)]
        return [
            [(2 * self._member + (8 * m + i), own[row][i]) for m, own in enumerate(pairs) for i in (0, 1)]
            for row in (0, 1)
        ]


class _Results(Float16Sums):
    def add_weighted(self, weights: Sequence[Sequence[Value]], values: tirx.Buffer, slot: Index) -> None:
        """`weights` are in the order of `by_row`."""
        for first in range(0, len(weights[0]), 4):
            pairs = (row[at : at + 2] for at in (first, first + 2) for row in weights)
            fragment = self._block.hidden(
                quad([tirx.call_pure_extern("float32", "paired", *x) for x in pairs])
            )
            self._multiply(self._sums[0], fragment, self._right_fragments(values, slot, 4 * first))


class _Softmax:
    """Of one query. Weights are relative to the largest score so far."""

    def __init__(self, block: Block, scores: Scores) -> None:
        self._block, self._scores = block, scores
        self._peak, self._total = block.register(number(-math.inf)), block.register(number(0))

    def weigh(self, first: Index, products: Sequence[tuple[Index, Value]]) -> tuple[Value, list[Value]]:
        """The factor for the earlier sums, and the weights."""
        block = self._block
        scores = [self._scores.of(product, block.let(first + column)) for column, product in products]
        peak = self._over_lanes(_larger, reduce(_larger, scores, self._peak.get()))
        # While every score is minus infinity, subtracting the peak would give NaN where the weights are 0.
        base = block.hidden(pick(peak > number(-math.inf), peak, number(0)))
        factor, *weights = (
            block.hidden(tirx.call_pure_extern("float32", "quick_exp", x - base))
            for x in (self._peak.get(), *scores)
        )
        self._total.set(self._total.get() * factor + reduce(tirx.Add, weights))
        self._peak.set(peak)
        return factor, weights

    def divisor(self) -> Value:
        sums = (self._over_lanes(tirx.Add, x.get()) for x in (self._total, self._scores.kept))
        return self._scores.divisor(*sums)

    def _over_lanes(self, combine: Callable[[Value, Value], Value], value: Value) -> Value:
        for mask in (1, 2):
            value = self._block.hidden(value)
            value = combine(value, self._block.from_lane(value, mask))
        return self._block.hidden(value)


def _larger(a: Value, b: Value) -> Value:
    """Leaves a NaN out. It still makes its weight NaN, and so the total."""
    return tirx.call_pure_extern("float32", "fmaxf", a, b)


def attend_in_warps(
    block: Block,
    blocking: Blocking,
    extents: Extents,
    sources: Sequence[Source],
    head: Index,
    top: Index,
    scores_of: Callable[[Index], Scores],
) -> tuple[Sums, list[Value]]:
    """The weighted sums of the values, and the divisor of each of the thread's rows."""
    first, second, steps = blocking.scores, blocking.results, ceil_div(extents.keys, blocking.scores.width)
    queries = CopiedTile(block, sources[0], head, (first.height, first.step), first.pitch, 1)
    keys = CopiedTile(block, sources[1], head, (first.width, first.step), first.pitch, 2)
    values = CopiedTile(block, sources[2], head, (second.step, second.width), second.right_pitch, 2)
    results = _Results(block, second)
    softmaxes = [_Softmax(block, scores_of(row)) for row in results.rows()]

    def copy(step: Index) -> None:
        with block.when(as_index(step) < steps):
            for tile in (keys, values):
                tile.copy(step * first.width, step & 1)
        block.call("group_copies")

    queries.copy(top, 0)
    copy(0)
    with block.loop(steps) as step:
        block.call("await_copies", 0)
        block.barrier()
        copy(step + 1)
        products = _Products(block, first)
        products.add_product(queries.shared, keys.shared, (0, step & 1))
        rows = zip(softmaxes, products.by_row(), strict=True)
        factors, weights = zip(*(one.weigh(step * first.width, row) for one, row in rows), strict=True)
        results.scale(factors)
        results.add_weighted(weights, values.shared, step & 1)
    return results, [softmax.divisor() for softmax in softmaxes]
