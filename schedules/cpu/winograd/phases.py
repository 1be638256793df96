"""The polyphase split: a strided convolution as one of stride 1, over the pixels of a stride as channels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, divide, index, share, splat
from slicewright.schedules.cpu.padding import CHANNELS_LAST
from slicewright.schedules.sizes import greatest, least
from slicewright.schedules.workloads import TensorType, View, Window

_VALUES_A_TASK = 1 << 14


@dataclass(frozen=True)
class Phases:
    """A pixel's channels are [row phase][column phase][channel]. `stage` copies the padded image so.

    Where the stride does not divide the window, later phases lack the last tap. The last point of a
    transformed filter is that tap alone, so it is zero for them, and a kernel can leave those channels out.
    """

    strided: Convolution

    @cached_property
    def conv(self) -> Convolution:
        """The same convolution, on the copy."""
        conv, (down, across) = self.strided, self.strided.window.strides
        height, width = -(-conv.window.size[0] // down), -(-conv.window.size[1] // across)
        batch, _, rows, columns = conv.output.shape
        copy = TensorType(
            (batch, down * across * conv.group_channels, rows + height - 1, columns + width - 1),
            conv.source.dtype,
        )
        return replace(conv, source=View.dense(copy, CHANNELS_LAST), window=Window((height, width)))

    @property
    def fill_vectors(self) -> bool:
        """Whether each vector of channels lies in one pixel of the image."""
        return self.strided.source.strides[1] == 1 and self.strided.group_channels % self.strided.lanes == 0

    def count(self, axis: int, points: int, point: Index) -> Index:
        """How many phases take part in one of a tile's `points` along an axis."""
        size, stride = self.strided.window.size[axis], self.strided.window.strides[axis]
        return stride - divide(point + 1, points)[0] * (-size % stride)

    def point_channels(self, tile: tuple[int, int], point: Index) -> tuple[Index, Index]:
        """The channels that take part in all of a tile's points before `point`, and in that one."""
        (down, across), (height, t) = self.strided.window.strides, tile
        i, j = divide(point, t)
        rows, whole_row = self.count(0, height, i), (t - 1) * across + self.count(1, t, t - 1)
        before, own = i * (down * whole_row) + rows * j * across, rows * self.count(1, t, j)
        return before * self.strided.group_channels, own * self.strided.group_channels

    def without_zeros(self, tile: tuple[int, int], panel: np.ndarray) -> np.ndarray:
        """A panel of transformed filters, [point][channel][q], with only the channels that take part."""
        split = panel.reshape(*tile, *self.strided.window.strides, -1)
        kept = (
            split[i, j, : self.count(0, tile[0], i), : self.count(1, tile[1], j)] for i, j in np.ndindex(tile)
        )
        return np.concatenate(list(kept), axis=None)

    def filters(self, filters: np.ndarray) -> np.ndarray:
        (count, channels, rows, columns), (down, across) = filters.shape, self.strided.window.strides
        padded = np.pad(filters, [(0, 0), (0, 0), (0, -rows % down), (0, -columns % across)])
        height, width = self.conv.window.size
        split = padded.reshape(count, channels, height, down, width, across)
        return split.transpose(0, 3, 5, 1, 2, 4).reshape(count, -1, height, width)

    def stage(self, origin: int) -> Stage:
        """Writes the copy at `origin` in the temporary."""
        batch, _, rows, _ = self.conv.source.shape
        tasks = least(batch * rows, -(-self.conv.source.span // _VALUES_A_TASK))

        def copy(
            nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer, _: tirx.Buffer, task: Value
        ) -> None:
            first, last = share(batch * rows, tasks, task)
            with nest.loop(last - first) as i, nest.loop(self.strided.window.strides[0]) as phase:
                self._copy_row(nest, operands[0], temporary, origin, nest.let(first + i), phase)

        return Stage(lambda: define(self.strided.operand_types, copy, self.strided.source.dtype), tasks)

    def _copy_row(
        self, nest: Nest, image: tirx.Buffer, copy: tirx.Buffer, origin: int, row: Index, phase: Index
    ) -> None:
        conv, view = self.strided, self.conv.source
        (_, channels, height, width), strides = conv.source.shape, conv.source.strides
        (down, across), (top, left, _, _) = conv.window.strides, conv.window.pads
        number, y = divide(row, view.shape[2])
        y = nest.let(y * down + phase - top)
        source = nest.let(number * strides[0] + y * strides[2])
        target = nest.let(origin + row * view.strides[2] + phase * (across * channels))
        step = conv.lanes if strides[1] == 1 else 1

        def move(column: Index, shift: Index, inside: bool) -> None:
            pixel = source + (column * across + shift - left) * strides[3]

            def move_block(block: Index, lanes: int) -> None:
                value = (
                    nest.load(image, pixel + block * (step * strides[1]), lanes)
                    if inside
                    else splat(0, lanes, view.dtype)
                )
                nest.store(copy, target + column * view.strides[3] + shift * channels + block * step, value)

            nest.blocks(channels, step, 0, -(-channels // step), move_block)

        # Columns `begin` to `end - 1` of the copy hold no padding.
        begin = least(max(-(-left // across), 0), view.shape[3])
        end = greatest(least((width + left) // across, view.shape[3]), begin)
        with nest.when(tirx.all(y >= 0, y < height)):
            with nest.loop(end - begin) as i, nest.loop(across) as shift:
                move(begin + i, shift, inside=True)
            with nest.loop(view.shape[3] - (end - begin)) as i, nest.loop(across) as shift:
                column = nest.let(tirx.Select(index(i) < begin, index(i), index(i) + (end - begin)))
                x = column * across + shift - left
                with nest.when(tirx.all(x >= 0, x < width)):
                    move(column, shift, inside=True)
                with nest.otherwise():
                    move(column, shift, inside=False)
        with nest.otherwise(), nest.loop(view.shape[3]) as column, nest.loop(across) as shift:
            move(column, shift, inside=False)
