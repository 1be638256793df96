"""A direct convolution that trades multiplications for additions, for cores with adders of their own.

It is Winograd's inner product of 1968: a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. The last two terms
belong to one pixel and to one filter, so their sums are made once. Of every three channels two are such a
pair and one is multiplied plainly, which keeps as many adders busy as multipliers.

Adding a pixel to a filter loses the bits of the smaller, so both are first brought near 1 by powers of two:
each filter and each channel when they are packed, and each pixel as it is copied into the scratch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.direct import DirectConv, TileWriter
from slicewright.schedules.cpu.integer.instructions import seen_as
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import LINE, Index, Value, fma, index, splat
from slicewright.schedules.cpu.product import Accumulators, Stream, pack_panels
from slicewright.schedules.cpu.shuffles import load_first, sum_lanes
from slicewright.targets.micro_kernels import LANE_BYTES

PAIRS = LINE // 3  # in a line of channels: 0 and 1, 3 and 4, and so on
_EXPONENT, _ONE = 0x7F800000, 0x3F800000  # the bits of a float32
_LARGEST_SCALE = 0x7E800000  # whose reciprocal is a normal number


@dataclass(frozen=True)
class PairedConv(DirectConv):
    """For one group. The last axis of the taps has unit stride, and is filled with zeros to whole lines.

    A panel starts with two values for each filter: the sum over its pairs, and its scale. The channels'
    scales follow the last panel.
    """

    most_blocks: int = 0  # of pixels in a task, if the number of tasks is open

    @property
    def run_steps(self) -> int:
        return -(-self.taps.extents[-1] // LINE) * LINE

    @property
    def header(self) -> int:
        return 2

    @property
    def held(self) -> int:
        """The pixels that a task keeps in its scratch."""
        config = self.config
        if not config.panels_outer or self.conv.group_filters <= config.q * config.panel_parts:
            return config.rows
        return config.rows * (self.most_blocks or -(-self.pixels.size // (config.rows * config.pixel_parts)))

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        if operand != 1:
            return constant
        run, count = self.taps.extents[-1], len(constant)
        runs = self.matrix(constant).reshape(-1, run, count)
        filters = np.pad(runs, [(0, 0), (0, self.run_steps - run), (0, 0)]).reshape(-1, count)
        largest = _scale_down(filters, np.abs(filters).max(0))
        channels = _scale_down(filters.T, np.abs(filters).max(1, initial=0, where=np.isfinite(filters)))
        typical = _scale_down(filters, 3 * np.sqrt(np.square(filters).mean(0)))
        lines = filters.reshape(-1, LINE, count)[:, : 3 * PAIRS]
        pairs = np.einsum("lpk,lpk->k", lines[:, 0::3], lines[:, 1::3], dtype=np.float64)
        rows = np.vstack([-pairs, largest * typical, filters], dtype=np.float32)
        return np.concatenate([*pack_panels(rows, self.config.q, self.conv.lanes), channels], axis=None)

    def stages(self) -> list[Stage]:
        *before, product = super().stages()
        return [*before, replace(product, scratch=self.scratch)]

    @property
    def scratch(self) -> int:
        """The pixels, as [run of pixels][line][pixel][channel]. Then their scales, reciprocals and sums."""
        return LANE_BYTES * (self.held * self.steps + 3 * (self.held + LINE))

    @property
    def _writer(self) -> type[TileWriter]:
        return _PairedWriter


def _scale_down(matrix: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Divides each column by the power of two just below its size. Returns those, with 0 for zeros."""
    exponents = np.frexp(np.nan_to_num(sizes, nan=1, posinf=1))[1] - 1
    np.ldexp(matrix, -exponents, out=matrix)
    return np.ldexp(sizes != 0, exponents, dtype=np.float32)


class _PairedWriter(TileWriter):
    kernel: PairedConv

    def _products(
        self,
        first: Index,
        pixels: Sequence[Index],
        panel: Index,
        filters: Index,
        vectors: int,
        streams: Sequence[Stream],
    ) -> Accumulators:
        kernel, nest, lanes, rows = self.kernel, self.nest, self.kernel.conv.lanes, len(pixels)
        slot = (
            nest.let(first - self.first_block * kernel.config.rows) if kernel.held > kernel.config.rows else 0
        )
        copy = nest.let(slot * kernel.steps)
        scales, inverses, sums = (
            kernel.held * kernel.steps + i * (kernel.held + LINE) + slot for i in range(3)
        )
        with nest.when(index(panel) <= index(self.first_panel)):
            self._copy(pixels, copy, scales, inverses)
            self._scale(rows, copy, inverses, sums)

        def of_row(start: Index, row: int) -> Value:
            return nest.let(splat(nest.load(self.scratch, start + row), lanes))

        def of_filters(step: Index) -> list[Value]:
            at = nest.let(filters + step * (vectors * lanes))
            return [nest.let(nest.load(self.operands[1], at + x * lanes, lanes)) for x in range(vectors)]

        tile = Accumulators(nest, kernel.micro_kernel, rows, vectors, lanes, of_filters(0))
        for row in range(rows):
            own = of_row(sums, row)
            for x in range(vectors):
                tile[row, x] -= own

        def add_plain(at: Index, step: Index) -> None:
            columns = of_filters(step)
            for row in range(rows):
                value = of_row(at, row * LINE)
                for x, column in enumerate(columns):
                    tile[row, x] = fma(value, column, tile[row, x])

        def add_pair(at: Index, step: Index) -> None:
            columns = list(zip(of_filters(step), of_filters(step + 1), strict=True))
            for row in range(rows):
                a0, a1 = of_row(at, row * LINE), of_row(at, row * LINE + 1)
                for x, (b0, b1) in enumerate(columns):
                    tile[row, x] = fma(a0 + b1, a1 + b0, tile[row, x])

        with nest.loop(kernel.steps // LINE + nest.zero) as line:
            at, step = nest.let(copy + line * (rows * LINE)), nest.let(line * LINE + kernel.header)
            with nest.loop(PAIRS + nest.zero) as i:
                for stream in streams:
                    count = -(-stream.rate // PAIRS)
                    for j in range(count):
                        ahead = stream.after(line * LINE).start + (i * count + j) * LINE
                        nest.prefetch(stream.buffer, ahead, stream.level)
                add_pair(at + 3 * i, step + 3 * i)
                add_plain(at + 3 * i + 2, step + 3 * i + 2)
            for rest in range(3 * PAIRS, LINE):
                add_plain(at + rest, step + rest)
        columns = of_filters(1)
        for row in range(rows):
            scale = of_row(scales, row)
            for x, column in enumerate(columns):
                tile[row, x] = tile[row, x] * column * scale
        return tile

    def _copy(self, pixels: Sequence[Index], copy: Index, scales: Index, inverses: Index) -> None:
        """Stores the pixels times the channels' scales, and the power of two below each one's largest."""
        kernel, nest, taps = self.kernel, self.nest, self.kernel.taps
        lines, bits = kernel.run_steps // LINE, partial(splat, lanes=LINE, dtype="int32")
        largest = [nest.register(bits(0)) for _ in pixels]

        def copy_line(run: Index, tap: Index, part: Index, count: int) -> None:
            line = nest.let(run * lines + part)
            at = kernel.conv.padded_filters * kernel.column + line * LINE
            factors = nest.let(nest.load(self.operands[1], at, LINE))
            for row, (pixel, most) in enumerate(zip(pixels, largest, strict=True)):
                values = nest.let(
                    load_first(nest, self.image, pixel + tap + part * LINE, count, LINE) * factors
                )
                nest.store(self.scratch, copy + (line * len(pixels) + row) * LINE, values)
                most.set(tirx.max(most.get(), seen_as(values, "int32") & bits(_EXPONENT)))

        with nest.loop(math.prod(taps.extents[:-1])) as run:
            tap = taps.offsets(nest, run * taps.extents[-1])[0]
            nest.blocks(taps.extents[-1], LINE, nest.zero, lines, partial(copy_line, run, tap))
        found = sum_lanes(nest, [most.get() for most in largest], LINE, tirx.max)
        scale = nest.let(tirx.min(found, bits(_LARGEST_SCALE)))
        nest.store(self.scratch, scales, seen_as(scale, "float32"))
        nest.store(self.scratch, inverses, seen_as(bits(2 * _ONE) - scale, "float32"))

    def _scale(self, rows: int, copy: Index, inverses: Index, sums: Index) -> None:
        """Scales the copy, and stores the sum over each pixel's pairs."""
        nest, zero = self.nest, splat(0.0, LINE)
        totals = [nest.register(zero) for _ in range(rows)]
        factors = [nest.let(splat(nest.load(self.scratch, inverses + row), LINE)) for row in range(rows)]
        with nest.loop(self.kernel.steps // LINE + nest.zero) as line:
            for row, (factor, total) in enumerate(zip(factors, totals, strict=True)):
                at = nest.let(copy + (line * rows + row) * LINE)
                values = nest.let(nest.load(self.scratch, at, LINE) * factor)
                nest.store(self.scratch, at, values)
                total.set(fma(values, tirx.Shuffle([values], [*range(1, LINE), 0]), total.get()))
        firsts = [i if i in range(0, 3 * PAIRS, 3) else LINE for i in range(LINE)]
        kept = [nest.let(tirx.Shuffle([total.get(), zero], firsts)) for total in totals]
        nest.store(self.scratch, sums, sum_lanes(nest, kept, LINE))
