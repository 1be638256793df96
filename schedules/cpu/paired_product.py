"""A register-tiled product that trades multiplications for additions, for cores with adders of their own.

It is Winograd's inner product of 1968: a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. The last two terms
belong to one row and to one filter, so their sums are made once. Of every three channels two are such a
pair and one is multiplied plainly, which keeps as many adders busy as multipliers.

Adding a row's value to a filter's loses the bits of the smaller, so both are first brought near 1 by powers
of two: each filter and each channel when they are packed, and each row before it is multiplied.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.integer.instructions import seen_as
from slicewright.schedules.cpu.loops import LINE, Index, Nest, Value, fma, splat
from slicewright.schedules.cpu.product import Accumulators, Stream
from slicewright.schedules.cpu.shuffles import sum_lanes
from slicewright.targets.micro_kernels import FMA

PAIRS = LINE // 3  # in a line of channels: 0 and 1, 3 and 4, and so on
HEADER = 2  # values before a filter's own: minus the sum over its pairs, and its scale
TRAILER = (
    3 * LINE
)  # values after a block of rows: their scales, the reciprocals, and the sums over their pairs
_EXPONENT, _ONE = 0x7F800000, 0x3F800000  # the bits of a float32
_LARGEST_SCALE = 0x7E800000  # whose reciprocal is a normal number


def scaled_filters(filters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The header over the scaled filters, and each channel's factor. The channels fill whole lines."""
    packed = np.empty((HEADER + len(filters), filters.shape[1]), np.float32)
    packed[HEADER:] = filters
    filters = packed[HEADER:]
    finite = np.isfinite(filters)
    largest = _scale_down(filters, np.abs(filters).max(0, initial=0, where=finite))
    factors = _scale_down(filters.T, np.abs(filters).max(1, initial=0, where=finite))
    packed[1] = largest * _scale_down(filters, 3 * np.sqrt(np.square(filters).mean(0)))
    firsts = np.flatnonzero(np.isin(np.arange(len(filters)) % LINE, range(0, 3 * PAIRS, 3)))
    for values in (filters, factors):  # or the pairs of positive values would add up to a large sum
        values[firsts[::2]] *= -1
    packed[0] = -np.einsum("pk,pk->k", filters[firsts], filters[firsts + 1], dtype=np.float64)
    return packed, factors


def _scale_down(matrix: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Divides each column by the power of two just below its size. Returns those, with 0 for zeros."""
    exponents = np.frexp(np.nan_to_num(sizes, nan=1, posinf=1))[1] - 1
    np.ldexp(matrix, -exponents, out=matrix)
    return np.ldexp(sizes != 0, exponents, dtype=np.float32)


@dataclass(frozen=True)
class PairedRows:
    """A register tile's rows, which lie in `buffer` from `start` on as [line][row][channel]."""

    nest: Nest
    buffer: tirx.Buffer
    start: Index
    rows: int
    room: int  # for rows, in each line
    lines: int

    def at(self, line: Index, row: int = 0) -> Index:
        return self.start + (line * self.room + row) * LINE

    def fill(self, factors: Callable[[Index], Value], sweep: Callable[[Callable[..., None]], None]) -> None:
        """`sweep` writes loops that call its argument with each line's number and a reader of its rows."""
        nest, largest = self.nest, [self.nest.register(_bits(0)) for _ in range(self.rows)]

        def store_line(line: Index, read: Callable[[int], Value]) -> None:
            factor = nest.let(factors(line))
            for row, most in enumerate(largest):
                values = nest.let(read(row) * factor)
                nest.store(self.buffer, self.at(line, row), values)
                most.set(tirx.max(most.get(), seen_as(values, "int32") & _bits(_EXPONENT)))

        sweep(store_line)
        found = sum_lanes(nest, [most.get() for most in largest], LINE, tirx.max)
        scales = nest.let(tirx.min(found, _bits(_LARGEST_SCALE)))
        nest.store(self.buffer, self.at(self.lines, 0), seen_as(scales, "float32"))
        nest.store(self.buffer, self.at(self.lines, 1), seen_as(_bits(2 * _ONE) - scales, "float32"))
        self._scale()

    def _scale(self) -> None:
        nest, zero = self.nest, splat(0.0, LINE)
        totals = [nest.register(zero) for _ in range(self.rows)]
        inverses = [self._scalar(self.at(self.lines, 1) + row, LINE) for row in range(self.rows)]
        with nest.loop(self.lines + nest.zero) as line:
            for row, (inverse, total) in enumerate(zip(inverses, totals, strict=True)):
                values = nest.let(nest.load(self.buffer, self.at(line, row), LINE) * inverse)
                nest.store(self.buffer, self.at(line, row), values)
                total.set(fma(values, tirx.Shuffle([values], [*range(1, LINE), 0]), total.get()))
        firsts = [i if i in range(0, 3 * PAIRS, 3) else LINE for i in range(LINE)]
        kept = [nest.let(tirx.Shuffle([total.get(), zero], firsts)) for total in totals]
        nest.store(self.buffer, self.at(self.lines, 2), sum_lanes(nest, kept, LINE))

    def _scalar(self, at: Index, lanes: int) -> Value:
        return self.nest.let(splat(self.nest.load(self.buffer, at), lanes))

    def multiply(
        self, filters: tirx.Buffer, panel: Index, vectors: int, lanes: int, streams: Sequence[Stream]
    ) -> Accumulators:
        """By the `vectors` of scaled filters whose header lies at `panel`."""
        nest, rows = self.nest, range(self.rows)

        def columns(step: Index) -> list[Value]:
            at = nest.let(panel + step * (vectors * lanes))
            return [nest.let(nest.load(filters, at + x * lanes, lanes)) for x in range(vectors)]

        def add_plain(at: Index, step: Index) -> None:
            weights = columns(step)
            for row in rows:
                value = self._scalar(at + row * LINE, lanes)
                for x, weight in enumerate(weights):
                    tile[row, x] = fma(value, weight, tile[row, x])

        def add_pair(at: Index, step: Index) -> None:
            weights = list(zip(columns(step), columns(step + 1), strict=True))
            for row in rows:
                a0, a1 = (self._scalar(at + row * LINE + i, lanes) for i in range(2))
                for x, (b0, b1) in enumerate(weights):
                    tile[row, x] = fma(a0 + b1, a1 + b0, tile[row, x])

        tile = Accumulators(nest, FMA, self.rows, vectors, lanes, columns(0))
        for row in rows:
            own = self._scalar(self.at(self.lines, 2) + row, lanes)
            for x in range(vectors):
                tile[row, x] -= own
        with nest.loop(self.lines + nest.zero) as line:
            at, step = nest.let(self.at(line)), nest.let(line * LINE + HEADER)
            with nest.loop(PAIRS + nest.zero) as i:
                for stream in streams:
                    count, ahead = -(-stream.rate // PAIRS), stream.after(line * LINE).start
                    for j in range(count):
                        nest.prefetch(stream.buffer, ahead + (i * count + j) * LINE, stream.level)
                add_pair(at + 3 * i, step + 3 * i)
                add_plain(at + 3 * i + 2, step + 3 * i + 2)
            for rest in range(3 * PAIRS, LINE):
                add_plain(at + rest, step + rest)
        scales = columns(1)
        for row in rows:
            own = self._scalar(self.at(self.lines, 0) + row, lanes)
            for x, scale in enumerate(scales):
                tile[row, x] = tile[row, x] * scale * own
        return tile


def _bits(value: int) -> Value:
    return splat(value, LINE, "int32")
