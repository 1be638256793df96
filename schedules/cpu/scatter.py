"""ScatterND and ScatterElements, on an output that already holds the data."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.axes import Axes
from slicewright.schedules.cpu.generic.memory import bind, storage_type
from slicewright.schedules.cpu.indices import checked_index
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, share
from slicewright.schedules.cpu_only import Scatter
from slicewright.schedules.elementwise import apply
from slicewright.schedules.sizes import greatest, least
from slicewright.schedules.workloads import Operation, TensorType, View

_UPDATES_A_ROUND = 1 << 18


@dataclass(frozen=True)
class ScatterKernel:
    """One thread applies the updates in order, so of two for one place the later wins."""

    workload: Scatter
    indices: View
    updates: View
    output: View
    lanes: int

    temporary = 0

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def stages(self) -> list[Stage]:
        dtypes = [storage_type(view.dtype) for view in (self.indices, self.updates, self.output)]
        tasks = least(TensorType(self.updates.shape).size, 1)
        return [Stage(partial(define, dtypes, self._task), tasks, rounds=self._rounds)]

    @property
    def _targets(self) -> Sequence[int]:
        """The output's axes that the indices choose along."""
        return range(self.indices.shape[-1]) if self.workload.axis is None else [self.workload.axis]

    @property
    def _places(self) -> Axes:
        """The axes that lead to an index, with their strides in the indices, the updates and the output."""
        if self.workload.axis is None:
            rank = len(self.indices.shape) - 1
            tensors = [self.indices.strides[:rank], self.updates.strides[:rank], (0,) * rank]
            return Axes.merged(self.indices.shape[:rank], tensors)
        output = tuple(
            stride * (axis != self.workload.axis) for axis, stride in enumerate(self.output.strides)
        )
        return Axes.merged(self.indices.shape, [self.indices.strides, self.updates.strides, output])

    @property
    def _slice(self) -> Axes:
        """What one index moves, with the strides in the updates and the output."""
        first = len(self._targets) if self.workload.axis is None else len(self.output.shape)
        shape = self.output.shape[first:]
        updates = self.updates.strides[len(self.updates.shape) - len(shape) :]
        return Axes.merged(shape, [updates, self.output.strides[first:]])

    @property
    def _rounds(self) -> int:
        return greatest(
            least(self._places.size * self._slice.size // _UPDATES_A_ROUND, self._places.extents[0]), 1
        )

    def _task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], _: tirx.Buffer, __: tirx.Buffer, task: Value
    ) -> None:
        places, part = self._places, self._slice
        first, last = map(nest.let, share(places.extents[0], self._rounds, task))
        with ExitStack() as loops:

            def walk(
                extents: Sequence[Index], strides: Sequence[Sequence[int]], at: list[Index]
            ) -> list[Index]:
                for extent, steps in zip(extents, strides, strict=False):
                    i = loops.enter_context(nest.loop(extent))
                    at = [offset + i * step for offset, step in zip(at, steps, strict=True)]
                return list(map(nest.let, at))

            starts = [first * stride for stride in places.strides[0]]
            given, source, target = walk([last - first, *places.extents[1:]], places.strides, starts)
            for number, axis in enumerate(self._targets):
                chosen = nest.load(operands[0], given + number * self.indices.strides[-1])
                target += checked_index(nest, chosen, self.output.shape[axis]) * self.output.strides[axis]
            source, target = walk(part.extents[:-1], part.strides, [source, target])
            extent, steps = part.extents[-1], part.strides[-1]
            lanes = self.lanes if steps == (1, 1) and self.output.dtype == "float32" else 1

            def move(block: Index, count: int) -> None:
                at = nest.let(target + block * (lanes * steps[1]))
                value = nest.load(operands[1], source + block * (lanes * steps[0]), lanes)
                if self.workload.combine:
                    operation = Operation(self.workload.combine, (0, 1), ())
                    value = apply(operation, [nest.load(operands[2], at, lanes), value], partial(bind, nest))
                nest.store(operands[2], at, value, count)

            nest.blocks(extent, lanes, 0, -(-extent // lanes), move)
