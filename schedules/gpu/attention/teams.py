"""Attention on any device: scores go through shared memory, where a team of threads weighs each query's.

Weights are relative to the largest score so far. When that rises, what has been summed is scaled down.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from tvm import tirx

from slicewright.schedules.gpu.attention.blocking import Blocking, Extents
from slicewright.schedules.gpu.attention.scores import Scores
from slicewright.schedules.gpu.attention.tiles import Source, Tile
from slicewright.schedules.gpu.block import Block, Index, Value, as_index, both, number, pick
from slicewright.schedules.gpu.kernel import ceil_div
from slicewright.schedules.gpu.sums import Sums, rounded


class _Softmax:
    """The caller writes `scores`, and reads `weights` and `by_query`, with barriers between."""

    def __init__(self, block: Block, blocking: Blocking, scores_of: Callable[[Index], Scores]) -> None:
        """`scores_of` takes a query's row in the block."""
        self._block, self._blocking = block, blocking
        height, second = blocking.scores.height, blocking.results
        self.pitch = blocking.scores.width + 4
        self.scores = self.weights = block.shared(height * self.pitch)
        if not blocking.in_place:
            self.weights = block.shared(height * second.pitch, second.micro_kernel.left)
        self.by_query, self._by_thread = block.shared(height), block.shared(2 * block.threads)
        self._row, self._rank = block.unravel(block.thread, (height, blocking.team))
        self._scores = scores_of(self._row)
        self._peak, self._total = (block.register(number(x)) for x in (-math.inf, 0))

    def weigh(self, first: Index) -> None:
        """For the keys from `first` on. Leaves in `by_query` the factor for the earlier sums."""
        block, team, second = self._block, self._blocking.team, self._blocking.results
        columns = [block.let(self._rank + start) for start in range(0, self._blocking.scores.width, team)]
        products = [block.read(self.scores, self._row * self.pitch + column) for column in columns]
        scores = [
            self._scores.of(x, block.let(first + column)) for x, column in zip(products, columns, strict=True)
        ]
        block.write(self._by_thread, block.thread, reduce(self._larger, scores))
        block.barrier()
        peak = reduce(self._larger, self._of_team(0), block.let(self._peak.get()))
        # While every score is minus infinity, subtracting the peak would give NaN where the weights are 0.
        base = block.hidden(pick(peak > number(-math.inf), peak, number(0)))
        factor = block.hidden(tirx.exp(self._peak.get() - base))
        weights = [block.hidden(tirx.exp(score - base)) for score in scores]
        for column, weight in zip(columns, weights, strict=True):
            block.write(self.weights, self._row * second.pitch + column, rounded(second, weight))
        self._total.set(self._total.get() * factor + reduce(tirx.Add, weights))
        self._peak.set(peak)
        self._tell(factor)

    def finish(self) -> None:
        """Leaves in `by_query` its `divisor`."""
        block = self._block
        block.write(self._by_thread, block.thread, self._total.get())
        block.write(self._by_thread, block.threads + block.thread, self._scores.kept.get())
        block.barrier()
        total, kept = (block.hidden(reduce(tirx.Add, self._of_team(start))) for start in (0, block.threads))
        self._tell(self._scores.divisor(total, kept))

    def _tell(self, value: Value) -> None:
        with self._block.when(tirx.EQ(as_index(self._rank), 0)):
            self._block.write(self.by_query, self._row, value)

    def _of_team(self, start: int) -> list[Value]:
        first = self._block.let(start + self._row * self._blocking.team)
        return [self._block.read(self._by_thread, first + rank) for rank in range(self._blocking.team)]

    def _larger(self, peak: Value, value: Value) -> Value:
        """Leaves a NaN out. It still makes its weight NaN, and so the total."""
        return self._block.hidden(pick(tirx.any(value > peak, tirx.isnan(peak)), value, peak))


def attend_in_teams(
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
    queries = Tile(block, first, sources[0], head, (first.height, first.step), first.pitch)
    keys, values = (
        Tile(block, tiling, source, head, (tiling.step, tiling.width), tiling.right_pitch)
        for tiling, source in ((first, sources[1].transposed()), (second, sources[2]))
    )
    softmax, results = _Softmax(block, blocking, scores_of), Sums.of(block, second)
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
        scores.write(softmax.scores, softmax.pitch)
        block.barrier()
        softmax.weigh(step * first.width)
        block.barrier()
        results.scale([block.read(softmax.by_query, row) for row in results.rows()])
        results.add_product(softmax.weights, values.shared)
        block.barrier()
    softmax.finish()
    block.barrier()
    return results, [block.read(softmax.by_query, row) for row in results.rows()]
