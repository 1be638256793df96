"""Depthwise convolution and pooling: a window that slides over each channel by itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import (
    Index,
    Nest,
    Value,
    define,
    divide,
    fma,
    index,
    maximum,
    minimum,
    share,
    splat,
)
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.operators.functions import convert
from slicewright.schedules.operators.tensors import neutral
from slicewright.schedules.sizes import Size, is_open, least
from slicewright.schedules.statements import Register

_WIDEST_UNROLLED = 15  # a wider window is swept by a loop
_INSIDE = object()


@dataclass(frozen=True)
class WindowConfig:
    run: int = 8  # the most outputs of a row that are summed at once
    work: int = 1 << 15  # vectors that a task reads
    ahead: int = field(default=0, metadata={"choices": (0, 1, 2)})  # the cache that gets the next row, if any


@dataclass(frozen=True)
class WindowKernel:
    """The image is channels-last. Only `"depthwise"` has the filter operand."""

    conv: Convolution
    mode: Literal["depthwise", "max", "mean", "padded_mean"]
    registers: int
    threads: int
    config: WindowConfig = field(default_factory=WindowConfig)

    temporary = 0

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        """Filters become [vector of channels][row][column][lane]."""
        if operand != 1:
            return constant
        filters = np.pad(constant.reshape(len(constant), -1), [(0, -len(constant) % self.conv.lanes), (0, 0)])
        return filters.reshape(-1, self.conv.lanes, filters.shape[1]).transpose(0, 2, 1)

    def stages(self) -> list[Stage]:
        operands = self.conv.operand_types
        if self.mode != "depthwise":
            del operands[1]
        return [Stage(lambda: define(operands, self._task), self._row_parts * self._vector_parts)]

    @property
    def _rows(self) -> int:
        return self.conv.output.shape[0] * self.conv.output.shape[2]

    @property
    def _vectors(self) -> int:
        return -(-self.conv.output.shape[1] // self.conv.lanes)

    @property
    def _parts(self) -> int:
        size = self.conv.window.size
        work = self._rows * self.conv.output.shape[3] * self._vectors * size[0] * size[1]
        return -(-work // (self.config.work * self.threads)) * self.threads

    @property
    def _row_parts(self) -> int:
        return least(self._rows, self._parts)

    @property
    def _vector_parts(self) -> int:
        return least(self._vectors, self._parts // self._row_parts)

    def _task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], _: tirx.Buffer, __: tirx.Buffer, task: Value
    ) -> None:
        row_part, vector_part = divide(task, self._vector_parts)
        first, last = share(self._rows, self._row_parts, row_part)
        vectors = tuple(map(nest.let, share(self._vectors, self._vector_parts, vector_part)))
        with nest.loop(last - first) as i:
            image, y = map(nest.let, divide(first + i, self.conv.output.shape[2]))
            self.write_row(nest, operands, image, y, vectors)

    def write_row(
        self, nest: Nest, operands: Sequence[tirx.Buffer], image: Index, y: Index, vectors: Sequence[Index]
    ) -> None:
        """One row of outputs, in runs of pixels. Runs that touch the padding get their own code."""
        conv, window = self.conv, self.conv.window
        width, size = conv.output.shape[3], window.size[1]
        if isinstance(size, Size) or size > _WIDEST_UNROLLED or window.pads[1] > 4 * _WIDEST_UNROLLED:
            with nest.loop(width) as x:
                self._write_run(nest, operands, image, y, vectors, x, 1, None)
            return
        most = max(1, min(self.config.run, self.registers - size - 3))
        if is_open((width, conv.source.shape[3])):
            self._write_open_row(nest, operands, image, y, vectors, most)
            return
        run = -(-width // -(-width // most))
        span = (run - 1) * window.strides[1] + (size - 1) * window.dilations[1] + 1
        starts = range(0, width, run)
        inner = [
            x
            for x in starts
            if x + run <= width and 0 <= x * window.strides[1] - window.pads[1] <= conv.source.shape[3] - span
        ]
        for x in starts:
            if x not in inner:
                self._write_run(nest, operands, image, y, vectors, x, min(run, width - x), x)
            elif x == inner[0]:
                with nest.loop(len(inner)) as i:
                    self._write_run(nest, operands, image, y, vectors, nest.let(x + i * run), run, x)

    def _write_open_row(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        image: Index,
        y: Index,
        vectors: Sequence[Index],
        run: int,
    ) -> None:
        """The runs that touch the padding or the row's end share code that tests each column."""
        conv, window, width = self.conv, self.conv.window, self.conv.output.shape[3]
        span = (run - 1) * window.strides[1] + (window.size[1] - 1) * window.dilations[1] + 1
        with nest.loop(-(-width // run)) as i:
            x = nest.let(index(i * run))
            left = x * window.strides[1] - window.pads[1]
            with nest.when(tirx.all(x + run <= width, left >= 0, left + span <= conv.source.shape[3])):
                self._write_run(nest, operands, image, y, vectors, x, run, _INSIDE)
            with nest.otherwise():
                self._write_run(nest, operands, image, y, vectors, x, run, x)

    def _write_run(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        image: Index,
        y: Index,
        vectors: Sequence[Index],
        x: Index,
        count: int,
        like: Index,
    ) -> None:
        """`count` outputs from column `x` on, which meet the padding as those from column `like` do.

        That is `_INSIDE` for a run that does not meet it, and None for one window, which a loop sweeps.
        """
        conv, lanes, strides = self.conv, self.conv.lanes, self.conv.source.strides
        output = self._output(nest, operands)
        top, first, last = map(nest.let, self._taps(0, y))
        left = x * conv.window.strides[1] - conv.window.pads[1]
        with nest.loop(vectors[1] - vectors[0]) as v:
            channel = nest.let((vectors[0] + v) * lanes)
            totals = [nest.register(self._neutral) for _ in range(count)]
            for column in range(count * conv.window.strides[1] if self.config.ahead else 0):
                below = self._row_offset(top + last * conv.window.dilations[0])
                at = image * strides[0] + below + (left + column) * strides[3] + channel
                nest.prefetch(operands[0], at, self.config.ahead)
            with nest.loop(last - first) as i:
                row = top + (first + i) * conv.window.dilations[0]
                pixels = nest.let(image * strides[0] + self._row_offset(row) + left * strides[3] + channel)
                filters = nest.let(
                    (channel * conv.window.size[0] + (first + i) * lanes) * conv.window.size[1]
                )
                if like is None:
                    self._sweep_row(nest, operands, x, pixels, filters, totals[0])
                else:
                    self._unroll_row(nest, operands, like, pixels, filters, totals)
            for j, total in enumerate(totals):
                value = total.get()
                if self.mode.endswith("mean"):
                    cells = self._cells(0, y) * self._cells(1, (like if isinstance(like, int) else x) + j)
                    value = value * splat(1.0 / index(cells).astype("float32"), lanes)
                offsets = [
                    image * s[0] + y * s[2] + (x + j) * s[3] for s in (view.strides for view in conv.results)
                ]
                with nest.when(x + j < conv.output.shape[3] if j and like is x else True):
                    value = output.finish(value, offsets, channel)
                    output.store_within(value, offsets[-1], channel, conv.output.shape[1])

    def _row_offset(self, row: Index) -> Index:
        return row * self.conv.source.strides[2]

    def _unroll_row(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        x: Index,
        pixels: Index,
        filters: Index,
        totals: Sequence[Register],
    ) -> None:
        """Load each pixel of the row once, for all the windows that hold it."""
        conv, window, lanes = self.conv, self.conv.window, self.conv.lanes
        uses: dict[int, list[tuple[int, int]]] = {}
        for j, tap in np.ndindex(len(totals), window.size[1]):
            column = j * window.strides[1] + tap * window.dilations[1]
            uses.setdefault(column, []).append((j, tap))
        weights = [self._weight(nest, operands, filters + tap * lanes) for tap in range(window.size[1])]
        for column in sorted(uses):
            with nest.when(x is _INSIDE or self._has_column(x * window.strides[1] - window.pads[1] + column)):
                pixel = nest.let(self._pixel(nest, operands, pixels + column * conv.source.strides[3]))
                for j, tap in uses[column]:
                    totals[j].set(self._combine(totals[j].get(), pixel, weights[tap]))

    def _has_column(self, column: Index) -> Value:
        width = self.conv.source.shape[3]
        return (
            0 <= column < width
            if isinstance(column, int)
            else column.astype("uint64") < index(width).astype("uint64")
        )

    def _sweep_row(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        x: Index,
        pixels: Index,
        filters: Index,
        total: Register,
    ) -> None:
        conv, (_, first, last) = self.conv, self._taps(1, x)
        row = nest.register(self._neutral)  # summing each row by itself makes rounding errors smaller
        with nest.loop(last - first) as j:
            at = pixels + (first + j) * (conv.window.dilations[1] * conv.source.strides[3])
            weight = self._weight(nest, operands, filters + (first + j) * conv.lanes)
            row.set(self._combine(row.get(), self._pixel(nest, operands, at), weight))
        total.set(self._combine(total.get(), row.get(), None))

    @property
    def _inputs(self) -> int:
        return 2 if self.mode == "depthwise" else 1

    @property
    def _neutral(self) -> Value:
        dtype = "float32" if self.conv.ranges else self.conv.source.dtype
        return splat(neutral("max" if self.mode == "max" else "sum", dtype), self.conv.lanes, dtype)

    def _output(self, nest: Nest, operands: Sequence[tirx.Buffer]) -> Output:
        return Output(nest, self.conv.epilogue, operands[self._inputs :], self.conv.lanes)

    def _pixel(self, nest: Nest, operands: Sequence[tirx.Buffer], at: Index) -> Value:
        return nest.load(operands[0], at, self.conv.lanes)

    def _weight(self, nest: Nest, operands: Sequence[tirx.Buffer], at: Index) -> Value | None:
        if self.mode != "depthwise":
            return None
        return nest.let(convert(nest.load(operands[1], at, self.conv.lanes), "float32"))

    def _combine(self, total: Value, pixel: Value, weight: Value | None) -> Value:
        if weight is not None:
            return fma(pixel, weight, total)
        return tirx.max(total, pixel) if self.mode == "max" else total + pixel

    def _taps(self, axis: int, position: Index, padded: bool = False) -> tuple[Index, Index, Index]:
        """Where a window starts, and the range of its taps within the image, or the `padded` one."""
        window = self.conv.window
        start, dilation = position * window.strides[axis] - window.pads[axis], window.dilations[axis]
        end = self.conv.source.shape[2 + axis] + (window.pads[2 + axis] if padded else 0)
        first = 0 if padded else divide(maximum(0 - start, 0) + (dilation - 1), dilation)[0]
        last = minimum(divide(maximum(end - start, 0) + (dilation - 1), dilation)[0], window.size[axis])
        return start, first, last

    def _cells(self, axis: int, position: Index) -> Index:
        _, first, last = self._taps(axis, position, self.mode == "padded_mean")
        return maximum(last - first, 1)
