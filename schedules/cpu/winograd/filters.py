"""Transforms filters at run time, into the order in which `WinogradConv.pack` leaves constant ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, divide, minimum, share
from slicewright.schedules.cpu.shuffles import load_first, transpose
from slicewright.schedules.cpu.winograd.tiles import multiply
from slicewright.schedules.winograd.definition import Winograd
from slicewright.schedules.workloads import Shape
from slicewright.targets.micro_kernels import element_bytes

_RUN = 64  # vectors that a task writes in a row at each point, so that few streams are open at once


@dataclass(frozen=True)
class FilterTransform:
    """Operands: filters (K, C, R, S) without gaps, and the result, [panel][point][step][q].

    One of K and C lies across the lanes, in panels of `q`, and the other is stepped through.
    """

    shape: Shape
    definition: Winograd
    q: int
    lanes: int
    across: int = 0  # the axis that lies across the lanes
    flipped: bool = False  # whether each filter is rotated by 180 degrees, as backward-data needs
    temporary = 0

    @property
    def steps(self) -> int:
        return self.shape[1 - self.across]

    @property
    def width(self) -> int:
        """Of all panels. The last is filled to whole vectors, with zeros."""
        return -(-self.shape[self.across] // self.lanes) * self.lanes

    @property
    def points(self) -> int:
        return self.definition.points

    @property
    def nbytes(self) -> int:
        return element_bytes("float32") * self.points * self.steps * self.width

    @property
    def parts(self) -> int:
        """Of a panel's steps."""
        return -(-self.steps // max(_RUN * self.lanes // self.q, 1))

    @property
    def tasks(self) -> int:
        return -(-self.width // self.q) * self.parts

    @property
    def _half_pitch(self) -> int:
        """Half-transformed filters lie as [column of points][step][vector][row of taps]."""
        return (-(-self.steps // self.parts) * self.q // self.lanes * self.shape[2] | 1) * self.lanes

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def stages(self) -> list[Stage]:
        scratch = element_bytes("float32") * self.definition.tile[1] * self._half_pitch
        return [Stage(lambda: define(["float32"] * 2, self._task), self.tasks, scratch)]

    def _task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], _: tirx.Buffer, half: tirx.Buffer, task: Value
    ) -> None:
        (source, target), lanes, (rows, columns) = operands, self.lanes, self.shape[2:]
        vertical, horizontal = self.definition.matrices("filter")
        panel, part = map(nest.let, divide(task, self.parts))
        first, last = map(nest.let, share(self.steps, self.parts, part))
        vectors = nest.let(divide(minimum(self.width - panel * self.q, self.q), lanes)[0])
        first_vector = nest.let(panel * (self.q // lanes))

        def transform_rows(vector: Index, count: int) -> None:
            with nest.loop(last - first) as step:
                taps = self._taps(nest, source, vector * lanes, first + step, count)
                at = nest.let((step * vectors + (vector - first_vector)) * (rows * lanes))
                for i in range(rows):
                    for j, value in enumerate(multiply(nest, horizontal, taps[i * columns :][:columns])):
                        nest.store(half, at + (j * self._half_pitch + i * lanes), value)

        nest.blocks(self.shape[self.across], lanes, first_vector, first_vector + vectors, transform_rows)
        start = nest.let(panel * (self.q * self.points * self.steps) + first * vectors * lanes)
        pitch = nest.let(vectors * (lanes * self.steps))
        with nest.loop(len(horizontal)) as j, nest.loop((last - first) * vectors) as item:
            at = nest.let(j * self._half_pitch + item * (rows * lanes))
            column = [nest.load(half, at + i * lanes, lanes) for i in range(rows)]
            for i, value in enumerate(multiply(nest, vertical, column)):
                nest.store(target, start + (j + i * len(horizontal)) * pitch + item * lanes, value)

    def _taps(self, nest: Nest, source: tirx.Buffer, first: Index, step: Index, count: int) -> list[Value]:
        """A vector for each tap, which holds `count` filters from number `first` on."""
        taps = self.shape[2] * self.shape[3]
        strides = self.shape[1] * taps, taps
        start = nest.let(first * strides[self.across] + step * strides[1 - self.across])
        vectors = []
        for tap in range(0, taps, self.lanes):
            run = min(self.lanes, taps - tap)
            rows = [
                load_first(nest, source, start + (lane * strides[self.across] + tap), run, self.lanes)
                for lane in range(count)
            ]
            vectors += transpose(nest, rows, self.lanes)[:run]
        return vectors[::-1] if self.flipped else vectors
