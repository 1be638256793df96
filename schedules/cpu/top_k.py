"""TopK: a heap holds a row's best so far, with the worst of them on top."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.axes import Axes
from slicewright.schedules.cpu.heap import ENTRY_BYTES, Heap, sort_key
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, index, share
from slicewright.schedules.cpu_only import TopK
from slicewright.schedules.sizes import least
from slicewright.schedules.workloads import View

_VALUES_A_TASK = 1 << 14


@dataclass(frozen=True)
class TopKKernel:
    workload: TopK
    views: tuple[View, ...]  # the input, the values and the indices

    temporary = 0

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def stages(self) -> list[Stage]:
        function = partial(define, [view.dtype for view in self.views], self._task, scratch="int64")
        k = self.views[1].shape[self.workload.axis]
        return [Stage(function, self._tasks * least(k, 1), k * ENTRY_BYTES)]

    @property
    def _rows(self) -> Axes:
        axis = self.workload.axis
        shape, *strides = (
            (*values[:axis], *values[axis + 1 :])
            for values in (self.views[0].shape, *(view.strides for view in self.views))
        )
        return Axes.merged(shape, strides)

    @property
    def _tasks(self) -> int:
        rows = self._rows.size
        return least(rows, -(-rows * self.views[0].shape[self.workload.axis] // _VALUES_A_TASK))

    def _task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], _: tirx.Buffer, scratch: tirx.Buffer, task: Value
    ) -> None:
        length, k, _ = (view.shape[self.workload.axis] for view in self.views)
        steps = [view.strides[self.workload.axis] for view in self.views]
        first, last = map(nest.let, share(self._rows.size, self._tasks, task))
        heap = Heap(nest, scratch, best_on_top=False)
        with nest.loop(last - first) as row:
            source, values, indices = self._rows.offsets(nest, first + row)

            def key(position: Index) -> Value:
                rising = sort_key(nest, nest.load(operands[0], source + position * steps[0]))
                return rising if self.workload.largest else nest.let(~rising)

            with nest.loop(k) as i:
                heap[i] = key(i), i
            heap.order(k)
            with nest.loop(length - k) as i:
                candidate = key(k + i)
                with nest.when(candidate > heap[0][0]):
                    heap.sink((candidate, index(k + i)), 0, k)
            with nest.loop(k) as i:
                position, rank = heap.pop(k - i)[1], k - 1 - i
                value = nest.load(operands[0], source + position * steps[0])
                nest.store(operands[1], values + rank * steps[1], value)
                nest.store(operands[2], indices + rank * steps[2], position)
