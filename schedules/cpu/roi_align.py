"""RoiAlign on channels-last images, in ONNX Runtime's order of operations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.indices import refuse
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, divide, index, splat
from slicewright.schedules.cpu_only import RoiAlign
from slicewright.schedules.workloads import View

_VECTORS = 8  # of channels, which share the arithmetic of a sample's position
_MOST_SAMPLES = 4096  # along a bin. A larger box, or one that is not finite, is refused


class _Side(NamedTuple):
    """A region along one axis of the image."""

    start: Value
    bin: Value
    samples: Value
    extent: int
    stride: int


def _float(value: Index) -> Value:
    return index(value).astype("float32")


@dataclass(frozen=True)
class RoiAlignKernel:
    """A task makes one row of bins of one region."""

    workload: RoiAlign
    images: View
    boxes: View
    numbers: View
    output: View
    lanes: int

    temporary = 0

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def stages(self) -> list[Stage]:
        dtypes = [view.dtype for view in (self.images, self.boxes, self.numbers, self.output)]
        return [Stage(partial(define, dtypes, self._task), self.output.shape[0] * self.output.shape[2])]

    def _side(self, nest: Nest, boxes: tirx.Buffer, region: Index, axis: int) -> _Side:
        workload, strides = self.workload, self.boxes.strides
        start, end = (
            nest.let(
                nest.load(boxes, region * strides[0] + i * strides[1]) * workload.scale
                - workload.half_pixel / 2
            )
            for i in (3 - axis, 5 - axis)
        )
        size = end - start if workload.half_pixel else tirx.max(end - start, 1.0)
        size = nest.let(size / float(self.output.shape[axis]))
        if workload.samples:
            samples = index(workload.samples)
        else:
            refuse(nest, tirx.Select(tirx.abs(size) <= float(_MOST_SAMPLES), index(0), index(1)) > 0)
            samples = nest.let(tirx.ceil(size).astype("int64"))
        return _Side(start, size, samples, self.images.shape[axis], self.images.strides[axis])

    def _taps(self, nest: Nest, side: _Side, cell: Index, sample: Index) -> list[tuple[Value, Value]]:
        """The offsets and weights of the two pixels around a sample. Far outside, both weights are 0."""
        at = side.start + _float(cell) * side.bin + (_float(sample) + 0.5) * side.bin / _float(side.samples)
        at, last = nest.let(at), _float(side.extent - 1)
        inside = nest.let(tirx.all(at >= -1.0, at <= _float(side.extent)).astype("float32"))
        at = nest.let(tirx.min(tirx.Select(at > 0.0, at, _float(0)), last))
        low = nest.let(at.astype("int64"))
        high, share = tirx.min(low + 1, index(side.extent - 1)), nest.let(at - _float(low))
        taps = (low, 1.0 - share), (high, share)
        return [(nest.let(pixel * side.stride), nest.let(weight * inside)) for pixel, weight in taps]

    def _task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], _: tirx.Buffer, __: tirx.Buffer, task: Value
    ) -> None:
        (images, boxes, numbers, output), lanes, mean = operands, self.lanes, self.workload.mode == "avg"
        (_, channels, height, width), strides = self.output.shape, self.output.strides
        region, y = map(nest.let, divide(task, height))
        number = nest.let(nest.load(numbers, region * self.numbers.strides[0]))
        empty = index(self.images.shape[2] * self.images.shape[3]) < 1
        refuse(nest, tirx.any(number < 0, number >= index(self.images.shape[0]), empty))
        down, across = (self._side(nest, boxes, region, axis) for axis in (2, 3))
        sampled = tirx.all(down.samples > 0, across.samples > 0)
        combine = tirx.Add if mean else tirx.max

        def pool(x: Index, block: Index, count: int) -> None:
            channel, starts = nest.let(block * (_VECTORS * lanes)), range(0, count, lanes)
            totals = [nest.register(splat(0.0 if mean else -np.inf, lanes)) for _ in starts]
            with nest.loop(down.samples) as i:
                rows = self._taps(nest, down, y, i)
                with nest.loop(across.samples) as j:
                    corners = [
                        (nest.let(number * self.images.strides[0] + row + column + channel), nest.let(a * b))
                        for (row, a), (column, b) in product(rows, self._taps(nest, across, x, j))
                    ]
                    for total, start in zip(totals, starts, strict=True):
                        terms = (nest.load(images, at + start, lanes) * splat(w, lanes) for at, w in corners)
                        total.set(combine(total.get(), reduce(combine, terms)))
            factor = nest.let(1.0 / _float(down.samples * across.samples if mean else 1))
            for total, start in zip(totals, starts, strict=True):
                value = tirx.Select(sampled, total.get() * splat(factor, lanes), splat(0.0, lanes))
                at = region * strides[0] + y * strides[2] + x * strides[3] + channel + start
                nest.store(output, at, value, count - start)

        with nest.loop(width) as x:
            nest.blocks(channels, _VECTORS * lanes, 0, -(-channels // (_VECTORS * lanes)), partial(pool, x))
