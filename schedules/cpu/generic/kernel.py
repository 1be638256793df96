"""The kernel for a `Generic`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu import loops
from slicewright.schedules.cpu.generic.folds import FoldNest
from slicewright.schedules.cpu.generic.maps import MapNest, map_nests
from slicewright.schedules.cpu.generic.memory import Memory, storage_type
from slicewright.schedules.cpu.generic.order import Sharing, task_work
from slicewright.schedules.cpu.generic.plan import Plan
from slicewright.schedules.cpu.generic.trace import Box
from slicewright.schedules.cpu.kernel import Kernel, Stage
from slicewright.schedules.workloads import Generic, View
from slicewright.targets.cpu import CpuSpec

# Kept outside the kernel, which must stay picklable.
_cached_plan = lru_cache(maxsize=64)(Plan)


@dataclass(frozen=True)
class GenericKernel:
    generic: Generic
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    lanes: int
    threads: int

    @property
    def _plan(self) -> Plan:
        return _cached_plan(self.generic, self.inputs, self.outputs)

    @property
    def temporary(self) -> int:
        return self._plan.temporary

    def stages(self) -> Sequence[Stage]:
        return [self._stage(boxes) for boxes in self._plan.stages]

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def _stage(self, boxes: list[Box]) -> Stage:
        nests: list[MapNest | FoldNest] = [FoldNest(box, self.lanes) for box in boxes if box.folded]
        nests += map_nests([box for box in boxes if not box.folded], self.lanes)
        work = task_work(sum(nest.work for nest in nests), self.threads)
        shared = [(nest, Sharing.among(nest.axes, max(round(nest.work / work), 1))) for nest in nests]
        dtypes = [storage_type(view.dtype) for view in (*self.inputs, *self.outputs)]
        tasks = sum(sharing.tasks for _, sharing in shared)
        define = partial(loops.define, dtypes, partial(_write_stage, shared))
        return Stage(define, tasks, max(nest.scratch for nest in nests))


def _write_stage(
    shared: Sequence[tuple[MapNest | FoldNest, Sharing]],
    nest: loops.Nest,
    operands: Sequence[tirx.Buffer],
    temporary: tirx.Buffer,
    scratch: tirx.Buffer,
    task: loops.Value,
) -> None:
    memory = Memory(nest, operands, temporary, scratch)
    first = 0
    for schedule, sharing in shared:
        with (
            nest.when(tirx.And(task >= first, task < first + sharing.tasks)),
            sharing.loops(nest, task - first) as position,
        ):
            schedule.emit(nest, memory, position)
        first += sharing.tasks


def generic_kernel(
    generic: Generic, inputs: tuple[View, ...], outputs: tuple[View, ...], spec: CpuSpec
) -> Kernel:
    """No output may share an element with an input, because the last vector of a row is computed twice."""
    return GenericKernel(generic, tuple(inputs), tuple(outputs), spec.isa.lanes, spec.threads)
