"""Turns one query's products with the keys into what its softmax takes, with the masks and biases."""

import math
from collections.abc import Sequence

from tvm import tirx

from slicewright.schedules.composites import Attention, Triangle
from slicewright.schedules.elementwise import apply
from slicewright.schedules.gpu.attention.blocking import Extents
from slicewright.schedules.gpu.attention.tiles import Source
from slicewright.schedules.gpu.block import Block, Index, Value, as_index, both, number, pick
from slicewright.schedules.gpu.elements import read_element

DROPPED = -1.0  # in place of the total of a query whose weights are all 0


class Scores:
    """A query past the last one repeats that. Keys come `width` at a time."""

    def __init__(
        self,
        block: Block,
        workload: Attention,
        extents: Extents,
        width: int,
        masks: Sequence[Source],
        head: Index,
        query: Index,
    ) -> None:
        self._block, self._workload, self._keys, self._width = block, workload, extents.keys, width
        self._query = block.let(tirx.min(as_index(query), as_index(extents.queries - 1)))
        self._masks = [
            (x, block.let(x.matrix(block, head) + self._query * x.view.strides[-2])) for x in masks
        ]
        self.kept = block.register(number(0))  # positive once this thread has met a key that is not dropped

    def of(self, product: Value, key: Index) -> Value:
        """Minus infinity past the last key."""
        block, workload, masks = self._block, self._workload, iter(self._masks)
        exists = both(self._keys % self._width == 0 or as_index(key) < self._keys)
        values = [product * number(workload.scale)]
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
        self.kept.set(pick(seen, number(1), self.kept.get()))
        return block.hidden(pick(exists, values[workload.result], number(-math.inf)))

    def divisor(self, total: Value, kept: Value) -> Value:
        """The `total` of the query's weights, or `DROPPED`. Both arguments are sums over all its threads."""
        counts = both(kept > number(0), not self._workload.drops_nan or total > number(0))
        return self._block.hidden(pick(counts, total, number(DROPPED)))
