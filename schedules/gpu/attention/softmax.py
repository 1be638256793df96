"""The running softmax: a team of threads turns each query's scores into weights, some keys at a time.

Weights are relative to the largest score so far. When that rises, what has been summed is scaled down.
"""

import math
from collections.abc import Sequence
from functools import reduce

from tvm import tirx

from slicewright.schedules.composites import Attention, Triangle
from slicewright.schedules.elementwise import apply
from slicewright.schedules.gpu.attention.blocking import Blocking, Extents
from slicewright.schedules.gpu.attention.tiles import Source
from slicewright.schedules.gpu.block import Block, Index, Value, as_index, both, number, pick
from slicewright.schedules.gpu.elements import read_element
from slicewright.schedules.gpu.sums import rounded

DROPPED = -1.0  # in place of the total of a query whose weights are all 0


class Softmax:
    """The caller writes `scores`, and reads `weights` and `by_query`, with barriers between."""

    def __init__(
        self,
        block: Block,
        workload: Attention,
        blocking: Blocking,
        extents: Extents,
        masks: Sequence[Source],
        head: Index,
        top: Index,
    ) -> None:
        self._block, self._workload, self._blocking, self._keys = block, workload, blocking, extents.keys
        height, second = blocking.scores.height, blocking.results
        self.pitch = blocking.scores.width + 4
        self.scores = self.weights = block.shared(height * self.pitch)
        if not blocking.in_place:
            self.weights = block.shared(height * second.pitch, second.micro_kernel.left)
        self.by_query, self._by_thread = block.shared(height), block.shared(2 * block.threads)
        self._row, self._rank = block.unravel(block.thread, (height, blocking.team))
        self._query = block.let(tirx.min(top + self._row, as_index(extents.queries - 1)))
        self._masks = [
            (x, block.let(x.matrix(block, head) + self._query * x.view.strides[-2])) for x in masks
        ]
        self._peak, self._total, self._kept = (block.register(number(x)) for x in (-math.inf, 0, 0))

    def weigh(self, first: Index) -> None:
        """For the keys from `first` on. Leaves in `by_query` the factor for the earlier sums."""
        block, team, second = self._block, self._blocking.team, self._blocking.results
        columns = [block.let(self._rank + start) for start in range(0, self._blocking.scores.width, team)]
        scores = [self._score(column, block.let(first + column)) for column in columns]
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
        """Leaves in `by_query` the total of the weights, or `DROPPED`."""
        block = self._block
        block.write(self._by_thread, block.thread, self._total.get())
        block.write(self._by_thread, block.threads + block.thread, self._kept.get())
        block.barrier()
        total, kept = (block.hidden(reduce(tirx.Add, self._of_team(start))) for start in (0, block.threads))
        counts = both(kept > number(0), not self._workload.drops_nan or total > number(0))
        self._tell(pick(counts, total, number(DROPPED)))

    def _tell(self, value: Value) -> None:
        with self._block.when(tirx.EQ(as_index(self._rank), 0)):
            self._block.write(self.by_query, self._row, value)

    def _of_team(self, start: int) -> list[Value]:
        first = self._block.let(start + self._row * self._blocking.team)
        return [self._block.read(self._by_thread, first + rank) for rank in range(self._blocking.team)]

    def _larger(self, peak: Value, value: Value) -> Value:
        """Leaves a NaN out. It still makes its weight NaN, and so the total."""
        return self._block.hidden(pick(tirx.any(value > peak, tirx.isnan(peak)), value, peak))

    def _score(self, column: Index, key: Index) -> Value:
        """As the softmax takes it, and minus infinity past the last key."""
        block, workload, masks = self._block, self._workload, iter(self._masks)
        exists = both(self._keys % self._blocking.scores.width == 0 or as_index(key) < self._keys)
        values = [block.read(self.scores, self._row * self.pitch + column) * number(workload.scale)]
        for operand in workload.operands:
            if isinstance(operand, Triangle):
                sides = (
                    tirx.const(x if "float" in operand.dtype else int(x), operand.dtype)
                    for x in (operand.seen, operand.hidden)
                )
                values.append(pick(key <= self._query + operand.offset, *sides))
            else:
                mask, start = next(masks)
                offset = start + key * mask.view.strides[-1]
                values.append(read_element(block, mask.buffer, mask.view.dtype, offset, exists))
        values = [block.hidden(value) for value in values]
        for operation in workload.operations:
            values.append(block.hidden(apply(operation, [values[number] for number in operation.inputs])))
        seen = both(exists, workload.dropped is None or tirx.Not(values[workload.dropped]))
        self._kept.set(pick(seen, number(1), self._kept.get()))
        return block.hidden(pick(exists, values[workload.result], number(-math.inf)))
