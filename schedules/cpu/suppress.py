"""NonMaxSuppression: each class keeps its best boxes in turn, less those that overlap one it has kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.generic.evaluate import across_lanes
from slicewright.schedules.cpu.heap import ENTRY_BYTES, Heap, sort_key
from slicewright.schedules.cpu.indices import refuse
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, divide, index, splat
from slicewright.schedules.cpu_only import Suppress
from slicewright.schedules.operators.functions import bits_as
from slicewright.schedules.workloads import View

HEADER = 8  # int64 values before the output's rows. The last is their number
_FIELDS = 6  # of a kept box: two starts, two ends, the area, and its number


@dataclass(frozen=True)
class SuppressKernel:
    """Operands: the workload's, and the output with its header. The temporary holds the kept boxes."""

    workload: Suppress
    views: tuple[View, ...]  # of the workload's operands
    lanes: int

    @property
    def _classes(self) -> int:
        return self.views[1].shape[0] * self.views[1].shape[1]

    @property
    def _pitch(self) -> int:
        """Of a field. Its last vector has room for the count."""
        return (self.workload.most // self.lanes + 2) * self.lanes

    @property
    def temporary(self) -> int:
        return 4 * self._classes * _FIELDS * self._pitch

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def stages(self) -> list[Stage]:
        dtypes = [*(view.dtype for view in self.views), "int64"]
        heap = self.views[1].shape[2] * ENTRY_BYTES
        return [
            Stage(partial(define, dtypes, self._select, scratch="int64"), self._classes, heap),
            Stage(partial(define, dtypes, self._collect), 1),
        ]

    def _field(self, task: Index, field: int) -> Index:
        return (task * _FIELDS + field) * self._pitch

    def _select(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        kept: tirx.Buffer,
        scratch: tirx.Buffer,
        task: Value,
    ) -> None:
        given = dict(zip(self.workload.operands, operands, strict=False))
        setting = {"most": index(0), "overlap": splat(0.0, 1)}
        setting |= {name: nest.let(nest.load(given[name], 0)) for name in self.workload.operands[2:]}
        most, limit = setting["most"], setting["overlap"]
        refuse(nest, tirx.any(limit < 0.0, limit > 1.0))
        (_, classes, boxes), strides = self.views[1].shape, self.views[1].strides
        image, kind = map(nest.let, divide(task, classes))
        heap, waiting, count = (
            Heap(nest, scratch, best_on_top=True),
            nest.register(index(0)),
            nest.register(index(0)),
        )
        with nest.loop(boxes) as i:
            score = nest.let(
                nest.load(given["scores"], image * strides[0] + kind * strides[1] + i * strides[2])
            )
            with nest.when(score > setting["score"] if "score" in setting else True):
                heap[waiting.get()] = sort_key(nest, score), i
                waiting.set(waiting.get() + 1)
        heap.order(nest.let(waiting.get()))
        with nest.repeat_while(tirx.And(waiting.get() > 0, count.get() < most)):
            number = heap.pop(nest.let(waiting.get()))[1]
            waiting.set(waiting.get() - 1)
            box = self._box(nest, given["boxes"], image, number)
            with nest.when(self._overlaps(nest, kept, task, nest.let(count.get()), box, limit) < 1):
                for field, value in enumerate([*box, bits_as(number.astype("int32"), "float32")]):
                    nest.store(kept, self._field(task, field) + count.get(), value)
                count.set(count.get() + 1)
        nest.store(kept, self._field(task, _FIELDS) - 1, bits_as(count.get().astype("int32"), "float32"))

    def _box(self, nest: Nest, boxes: tirx.Buffer, image: Index, number: Index) -> list[Value]:
        strides = self.views[0].strides
        a, b, c, d = (
            nest.let(nest.load(boxes, image * strides[0] + number * strides[1] + i * strides[2]))
            for i in range(4)
        )
        if self.workload.centred:
            sides = [a - c * 0.5, b - d * 0.5, a + c * 0.5, b + d * 0.5]
        else:
            sides = [tirx.min(a, c), tirx.min(b, d), tirx.max(a, c), tirx.max(b, d)]
        sides = list(map(nest.let, sides))
        return [*sides, nest.let((sides[2] - sides[0]) * (sides[3] - sides[1]))]

    def _overlaps(
        self, nest: Nest, kept: tirx.Buffer, task: Index, count: Index, box: Sequence[Value], limit: Value
    ) -> Value:
        """1 if the box overlaps one of the `count` kept by more than `limit`, and else 0."""
        lanes, first, found = self.lanes, nest.register(index(0)), nest.register(splat(0, 1, "int32"))
        ours = [nest.let(splat(value, lanes)) for value in box]
        with nest.repeat_while(tirx.And(first.get() < count, found.get() < 1)):
            at = nest.let(first.get())
            theirs = [nest.load(kept, self._field(task, field) + at, lanes) for field in range(len(box))]
            height, width = (
                nest.let(tirx.min(ours[i + 2], theirs[i + 2]) - tirx.max(ours[i], theirs[i])) for i in (0, 1)
            )
            shared = nest.let(height * width)
            flags = tirx.Ramp(splat(0, 1, "int32"), splat(1, 1, "int32"), lanes) < (count - at).astype(
                "int32"
            )
            for holds in (
                height > 0.0,
                width > 0.0,
                shared / (ours[4] + theirs[4] - shared) > splat(limit, lanes),
            ):
                flags = tirx.And(flags, holds)
            found.set(across_lanes(nest, flags.astype(f"int32x{lanes}"), tirx.bitwise_or))
            first.set(at + lanes)
        return found.get()

    def _collect(
        self, nest: Nest, operands: Sequence[tirx.Buffer], kept: tirx.Buffer, _: tirx.Buffer, __: Value
    ) -> None:
        def whole(at: Index) -> Value:
            return nest.let(bits_as(nest.load(kept, at), "int32").astype("int64"))

        rows = nest.register(index(0))
        with nest.loop(self._classes) as task, nest.loop(whole(self._field(task, _FIELDS) - 1)) as i:
            row = *divide(task, self.views[1].shape[1]), whole(self._field(task, _FIELDS - 1) + i)
            for column, value in enumerate(row):
                nest.store(operands[-1], HEADER + 3 * rows.get() + column, index(value))
            rows.set(rows.get() + 1)
        nest.store(operands[-1], HEADER - 1, rows.get())
