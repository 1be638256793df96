"""The kernel for a `Generic`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce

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
from slicewright.schedules.sizes import greatest, is_open
from slicewright.schedules.workloads import Generic, View
from slicewright.targets.cpu import CpuSpec

_Share = tuple[MapNest | FoldNest, Sharing, int]  # and its number of tasks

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
        shares = list(self._shares(nests))
        dtypes = [storage_type(view.dtype) for view in (*self.inputs, *self.outputs)]
        define = partial(loops.define, dtypes, partial(_write_stage, shares))
        scratch = reduce(greatest, (nest.scratch for nest, _, _ in shares))
        return Stage(define, sum(tasks for _, _, tasks in shares), scratch)

    def _shares(self, nests: Sequence[MapNest | FoldNest]) -> Iterator[_Share]:
        total = sum(nest.work for nest in nests)
        for nest in nests:
            if not is_open(total):
                sharing = Sharing.among(nest.axes, max(round(nest.work / task_work(total, self.threads)), 1))
                yield nest, sharing, sharing.tasks
                continue
            # A request whose open axis is shorter than a vector takes scalar code.
            others = [] if nest.fits == 1 else [(nest.without_vectors(), 1 - nest.fits)]
            for each, applies in [(nest, nest.fits), *others]:
                sharing = Sharing.for_requests(each.axes, each.work, self.threads)
                yield each, sharing, sharing.tasks * applies


def _write_stage(
    shares: Sequence[_Share],
    nest: loops.Nest,
    operands: Sequence[tirx.Buffer],
    temporary: tirx.Buffer,
    scratch: tirx.Buffer,
    task: loops.Value,
) -> None:
    memory = Memory(nest, operands, temporary, scratch)
    first = 0
    for schedule, sharing, tasks in shares:
        with (
            nest.when(tirx.And(task >= first, task < first + tasks)),
            sharing.loops(nest, task - first) as position,
        ):
            schedule.emit(nest, memory, position)
        first += tasks


def generic_kernel(
    generic: Generic, inputs: tuple[View, ...], outputs: tuple[View, ...], spec: CpuSpec
) -> Kernel:
    """No output may share an element with an input, because the last vector of a row is computed twice."""
    return GenericKernel(generic, tuple(inputs), tuple(outputs), spec.isa.lanes, spec.threads)
