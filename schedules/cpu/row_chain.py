"""A depthwise convolution with the pointwise ones around it, a row at a time.

The wide tensors between them then stay in the cache: a ring holds the expanded rows under the window.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.direct import DirectConv
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, divide, index, maximum, minimum, share
from slicewright.schedules.cpu.window import WindowKernel
from slicewright.schedules.sizes import least
from slicewright.schedules.workloads import View


@dataclass(frozen=True)
class RingWindow(WindowKernel):
    """Its image is a ring of `rows` rows."""

    rows: int = field(kw_only=True)

    def _row_offset(self, row: Index) -> Index:
        return super()._row_offset(divide(row, self.rows)[1])


@dataclass(frozen=True)
class RowChain:
    """The pointwise kernels are for one row and one task. Their views keep the strides of the whole images.

    Operands: the image, each kernel's filters and epilogue tensors, and the output.
    """

    expand: DirectConv
    window: RingWindow
    project: DirectConv | None

    temporary = 0

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant  # each kernel packs its own

    @property
    def _convs(self) -> list[Convolution]:
        return [kernel.conv for kernel in (self.expand, self.window, self.project) if kernel]

    @property
    def _ring_floats(self) -> int:
        return self.window.rows * self.window.conv.source.strides[2]

    @property
    def _bands(self) -> int:
        """Of an image. Each expands the rows around it once more, so there are no more than needed."""
        conv, threads = self.window.conv, self.window.threads
        depth = self.expand.conv.group_channels * conv.window.strides[0] * conv.window.strides[1]
        depth += 2 * conv.window.size[0] * conv.window.size[1] + (
            self.project.conv.group_filters if self.project else 0
        )
        slots = conv.output.shape[2] * conv.output.shape[3] * -(-conv.output.shape[1] * depth // conv.lanes)
        return least(conv.output.shape[2], -(-slots // (int(costs.LONGEST_TASK) * threads)) * threads)

    def stages(self) -> list[Stage]:
        dtypes = ["float32"] * (2 + sum(len(conv.operand_types) - 2 for conv in self._convs))
        scratch = 4 * self._ring_floats + (self.project.conv.source.nbytes if self.project else 0)
        return [
            Stage(
                partial(define, dtypes, self._task), self.window.conv.output.shape[0] * self._bands, scratch
            )
        ]

    def _task(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        unused: tirx.Buffer,
        scratch: tirx.Buffer,
        task: Value,
    ) -> None:
        conv, ring, given = self.window.conv, self.window.rows, iter(operands[1:])
        own = [[next(given) for _ in each.operand_types[2:]] for each in self._convs]
        image, band = map(nest.let, divide(task, self._bands))
        first, last = map(nest.let, share(conv.output.shape[2], self._bands, band))

        def row_of(buffer: tirx.Buffer, view: View, y: Index) -> tirx.Buffer:
            return nest.shifted(buffer, image * view.strides[0] + y * view.strides[2])

        def top(y: Index) -> Index:
            return y * conv.window.strides[0] - conv.window.pads[0]

        expanded = nest.register(index(maximum(top(first), 0)))  # the first row that is not yet
        with nest.loop(last - first) as i:
            y = nest.let(first + i)
            with nest.repeat_while(expanded.get() < index(minimum(top(y) + ring, conv.source.shape[2]))):
                row = nest.let(expanded.get())
                source = row_of(operands[0], self.expand.conv.source, row)
                slot = nest.shifted(scratch, divide(row, ring)[1] * conv.source.strides[2])
                self.expand.write_task(nest, [source, *own[0], slot], unused, unused, 0)
                expanded.set(row + 1)
            made = nest.shifted(scratch, self._ring_floats) if self.project else operands[-1]
            vectors = 0, -(-conv.output.shape[1] // conv.lanes)
            self.window.write_row(nest, [scratch, *own[1], made], image, y, vectors)
            if self.project:
                results, (filters, *tensors) = iter(self.project.conv.results), own[2]
                kinds = [kind for kind in self.project.conv.epilogue.operands if isinstance(kind, str)]
                rows = [
                    row_of(buffer, next(results), y) if kind == "full" else buffer
                    for buffer, kind in zip([*tensors, operands[-1]], [*kinds, "full"], strict=True)
                ]
                self.project.write_task(nest, [made, filters, *rows], unused, unused, 0)
