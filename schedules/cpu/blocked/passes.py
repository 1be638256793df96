"""One pass of a blocked product. The products share its code, and look up what differs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.blocked.layout import Layout
from slicewright.schedules.cpu.blocked.scheme import CROSSED, FINISHED, RIGHT_BLOCKS, Product
from slicewright.schedules.cpu.loops import Index, Nest, Value, divide, fma, index, minimum, splat
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.cpu.product import Accumulators, Stream
from slicewright.schedules.cpu.shuffles import sum_lanes
from slicewright.schedules.sizes import typical
from slicewright.schedules.statements import Register
from slicewright.targets.micro_kernels import FMA

_RUNS = 4  # a tile's loop is cut into these, and each prefetches one of the next strip's rows
# Strassen adds a pixel's rounding to its partner's. Their sums of squares may differ by this factor.
_LARGEST_IMBALANCE = 1024.0


class _Rows(NamedTuple):
    """Of the image."""

    start: Callable[[Index], Index]  # given a row's number
    number: Index


@dataclass
class PassWriter:
    layout: Layout
    nest: Nest
    operands: Sequence[tirx.Buffer]
    scratch: tirx.Buffer
    first_strip: Index
    end_strip: Index
    panel_part: Index
    product: Index
    chunk: Index

    def write(self) -> None:
        layout, nest, config = self.layout, self.nest, self.layout.config
        last = index(self.chunk) >= layout.chunks - 1
        self._block = self._of_product(lambda x: -1 if x.output is None else x.output)
        self._finishes = nest.let(tirx.all(last, self._block >= 0))
        self._place = self._of_product(lambda x: x.place)
        start = self._of_product(lambda x: -1 if x.start is None else x.start)
        self._start = nest.let(tirx.Select(index(self.chunk) > 0, self._place, start))
        self._output = Output(nest, layout.conv.epilogue, self.operands[2:], layout.conv.lanes)
        with nest.loop(self.end_strip - self.first_strip) as strip:
            for number, product in enumerate(layout.scheme.products):
                with nest.when(tirx.EQ(index(self.product), index(number)) if config.strassen else True):
                    self._sum_left(product, strip)
                    if product.measures and not product.exact:  # the last that measures
                        with nest.when(last):
                            self._judge_pairs(strip)
            next_rows, filled = self._next_rows(strip), self._rows(strip)
            with nest.loop(layout.panels + nest.zero) as panel:
                with nest.when(self._finishes):
                    self._prefetch_output(strip, panel)
                for fewest, rows in pairwise([0, *layout.heights]):
                    with nest.when(tirx.all(index(filled) > fewest, index(filled) <= rows)):
                        self._multiply(strip, panel, rows, next_rows)
                with nest.when(self._finishes):
                    self._finish(strip, panel)

    def _of_product(self, entry: Callable[[Product], int]) -> Value:
        *entries, value = (index(int(entry(product))) for product in self.layout.scheme.products)
        for number, earlier in enumerate(entries):
            value = tirx.Select(tirx.EQ(index(self.product), index(number)), earlier, value)
        return self.nest.let(value)

    def _rows(self, strip: Index) -> Index:
        """How many rows of its tiles the strip fills."""
        layout, rows = self.layout, self.layout.config.rows
        return self.nest.let(minimum(layout.rows - (self.first_strip + strip) * rows, rows))

    def _pixel(self, strip: Index, row: Index, down: Index) -> Index:
        """Of a row of the upper or the lower blocks, which take the pixels in turns."""
        return ((self.first_strip + strip) * self.layout.config.rows + row) * self.layout.scheme.side + down

    def _offsets(self, strip: Index, row: Index, down: Index) -> list[Index]:
        """A row beyond the last pixel repeats it."""
        pixels = self.layout.pixels
        return pixels.offsets(
            self.nest, self.nest.let(minimum(self._pixel(strip, row, down), pixels.size - 1))
        )

    def _left(self, strip: Index, block: Index, row: Index, chunk: Index) -> Index:
        """Where a row of a left block's chunk lies in the image."""
        layout = self.layout
        down, across = divide(block, layout.scheme.side)
        pixel = self._offsets(strip, row, down)[0]
        tap = self.nest.let(across * layout.block_depth + chunk * layout.config.depth)
        return self.nest.let(pixel + layout.direct.taps.offsets(self.nest, tap)[0])

    def _filters(self, product: Index, chunk: Index, panel: Index) -> Index:
        layout = self.layout
        products = (self.panel_part * layout.panels + panel) * len(layout.scheme.products) + product
        return self.nest.let((products * layout.chunks + chunk) * (layout.config.depth * layout.config.q))

    def _squares(self, strip: Index, row: Index) -> Index:
        return self.layout.squares + (strip * self.layout.strip_rows + row) * self.layout.conv.lanes

    def _tile(self, place: Index, strip: Index, panel: Index) -> Index:
        layout = self.layout
        tile = (strip * layout.panels + panel) * layout.tile_size
        if layout.chunks == 1:  # a finished tile is read at once, so all can share a place in the first cache
            tile = tirx.Select(index(place) < FINISHED, index(tile), index(0))
        return self.nest.let(layout.sums + (place - layout.first_place) * layout.place_size + tile)

    def _sum_left(self, product: Product, strip: Index) -> None:
        layout, nest, config, lanes = self.layout, self.nest, self.layout.config, self.layout.conv.lanes
        zero = splat(0.0, lanes)
        with nest.loop(config.rows + nest.zero) as row:
            blocks = [block for block, sign in enumerate(product.left) if sign]
            starts = {block: self._left(strip, block, row, self.chunk) for block in blocks}
            squares = {block: nest.register(zero) for block in product.measures}
            with nest.loop(config.depth // lanes) as i:
                values = {
                    x: nest.let(nest.load(self.operands[0], starts[x] + i * lanes, lanes)) for x in blocks
                }
                total = reduce(tirx.Add, (values[x] for x in blocks if product.left[x] > 0))
                total = reduce(tirx.Sub, (values[x] for x in blocks if product.left[x] < 0), total)
                total = total if len(blocks) > 1 else total + zero  # or LLVM would call memcpy
                nest.store(self.scratch, row * layout.pitch + i * lanes, total)
                for block, square in squares.items():
                    square.set(fma(values[block], values[block], square.get()))
            if product.measures and product.exact:  # the first that measures
                with nest.when(index(self.chunk) < 1):
                    for down in range(layout.scheme.side):
                        nest.store(self.scratch, self._squares(strip, down * config.rows + row), zero)
            for block, square in squares.items():
                at = nest.let(self._squares(strip, block // layout.scheme.side * config.rows + row))
                nest.store(self.scratch, at, nest.load(self.scratch, at, lanes) + square.get())

    def _multiply(self, strip: Index, panel: Index, rows: int, next_rows: Sequence[_Rows]) -> None:
        layout, nest, config, lanes = self.layout, self.nest, self.layout.config, self.layout.conv.lanes
        filters, steps = self._filters(self.product, self.chunk, panel), config.depth // _RUNS
        # A panel's strips share out the fetching of its next pass, or else of the next task's first.
        rate = -(-config.q // max(typical(layout.strips // config.pixel_parts), 1))
        passes = len(layout.scheme.products) * layout.chunks
        is_last = index(self.product * layout.chunks + self.chunk) >= passes - 1
        ahead = tirx.Select(is_last, index(1 + (layout.panels - 1) * passes), index(1))
        following = filters + (ahead * config.q + strip * rate) * config.depth
        tile = Accumulators(nest, FMA, rows, config.q // lanes, lanes)
        with nest.loop(_RUNS + nest.zero) as run:
            done = nest.let(run * steps)
            right = nest.let(filters + done * config.q)
            streams = [Stream(self.operands[1], nest.let(following + done * rate), rate)]
            for start, number in next_rows:
                at = start(nest.let(minimum(panel * _RUNS + run, number - 1)))
                streams.append(Stream(self.operands[0], nest.let(at), _RUNS))
            tile.add_products(
                steps,
                lambda row, k: nest.load(self.scratch, done + k + row * layout.pitch),
                lambda k, column: nest.load(self.operands[1], right + k * config.q + column * lanes, lanes),
                config.unroll,
                streams,
            )
        cells = list(np.ndindex(rows, config.q // lanes))
        target = self._tile(self._place, strip, panel)
        with nest.when(self._start >= 0):
            earlier = self._tile(self._start, strip, panel)
            for i, cell in enumerate(cells):
                total = tile[cell] + nest.load(self.scratch, earlier + i * lanes, lanes)
                nest.store(self.scratch, target + i * lanes, total)
        with nest.otherwise():
            for i, cell in enumerate(cells):
                nest.store(self.scratch, target + i * lanes, tile[cell])

    def _next_rows(self, strip: Index) -> list[_Rows]:
        """What the next strip reads of each column of blocks."""
        layout, nest, side = self.layout, self.nest, self.layout.scheme.side
        wraps = index(self.first_strip + strip + 1) >= self.end_strip
        next_chunk = index(divide(self.chunk + 1, layout.chunks)[1])
        chunk = nest.let(tirx.Select(wraps, next_chunk, index(self.chunk)))
        strip = nest.let(tirx.Select(wraps, index(0), index(strip + 1)))

        def column(across: int) -> _Rows:
            def blocks(product: Product) -> list[int]:
                read = np.flatnonzero(product.left).tolist()
                return [block for block in read if block % side == across] or read

            down = self._of_product(lambda x: blocks(x)[0] // side)
            block = self._of_product(lambda x: blocks(x)[0] % side)
            tap = nest.let(block * layout.block_depth + chunk * layout.config.depth)
            tap, first = layout.direct.taps.offsets(nest, tap)[0], nest.let(self._pixel(strip, 0, down))
            step = self._of_product(lambda x: side // len(blocks(x)))
            return _Rows(
                lambda row: layout.pixels.offsets(nest, first + row * step)[0] + tap,
                self._of_product(lambda x: len(blocks(x)) * layout.config.rows),
            )

        return [column(across) for across in range(side)]

    def _corner(self, panel: Index) -> tuple[Index, Index]:
        """Whether the output's block is a lower one, and its first channel."""
        layout, side = self.layout, self.layout.scheme.side
        down, across = divide(self._block, side)
        channel = ((self.panel_part * layout.panels + panel) * side + across) * layout.config.q
        return self.nest.let(down), self.nest.let(channel)

    def _prefetch_output(self, strip: Index, panel: Index) -> None:
        config, (down, channel) = self.layout.config, self._corner(panel)
        with self.nest.loop(config.rows + self.nest.zero) as row:
            self._output.prefetch(self._offsets(strip, row, down)[1:], channel, config.q, 2)

    def _finish(self, strip: Index, panel: Index) -> None:
        """Applies the epilogue to a block of the output, and stores it."""
        layout, nest, config, lanes = self.layout, self.nest, self.layout.config, self.layout.conv.lanes
        down, channel = self._corner(panel)
        tile, columns = self._tile(self._place, strip, panel), range(0, config.q, lanes)
        left = layout.pixels.size + layout.scheme.side - 1 - self._pixel(strip, 0, down)
        count = nest.let(minimum(divide(left, layout.scheme.side)[0], config.rows))
        if config.strassen:
            crossed, other = self._of_product(lambda x: x.crossed) > 0, self._tile(CROSSED, strip, panel)
            mixed = self._of_product(lambda x: x.exact) < 1
        with nest.loop(count) as row:
            at = nest.let(row * config.q)
            sums = [nest.register(nest.load(self.scratch, tile + at + x, lanes)) for x in columns]
            if config.strassen:
                for x, total in zip(columns, sums, strict=True):
                    more = total.get() + nest.load(self.scratch, other + at + x, lanes)
                    total.set(tirx.Select(crossed, more, total.get()))
                with nest.when(tirx.all(mixed, nest.load(self.scratch, self._squares(strip, row)) < 0.0)):
                    self._multiply_plainly(sums, strip, panel, row)
            _, *offsets = self._offsets(strip, row, down)
            for x, total in zip(columns, sums, strict=True):
                self._output.store(total.get(), offsets, channel + x, lanes)

    def _judge_pairs(self, strip: Index) -> None:
        """Leaves a negative number in the squares of each pair of pixels that Strassen must not mix."""
        nest, lanes, rows = self.nest, self.layout.conv.lanes, self.layout.config.rows
        with nest.loop(rows + nest.zero) as row:
            pair = [
                nest.let(nest.load(self.scratch, self._squares(strip, row + x), lanes)) for x in (0, rows)
            ]
            both = sum_lanes(nest, pair, lanes)
            top, bottom = (nest.let(tirx.Shuffle([both], [lane])) for lane in range(2))
            alike = tirx.all(
                top <= bottom * _LARGEST_IMBALANCE, bottom <= top * _LARGEST_IMBALANCE, top + bottom < np.inf
            )
            nest.store(
                self.scratch, self._squares(strip, row), tirx.Select(alike, splat(0.0, 1), splat(-1.0, 1))
            )

    def _multiply_plainly(self, sums: Sequence[Register], strip: Index, panel: Index, row: Index) -> None:
        """One row of the output's block, from that pixel alone. It takes about four times as long."""
        layout, nest, config, lanes = self.layout, self.nest, self.layout.config, self.layout.conv.lanes
        down, across = divide(self._block, 2)
        for total in sums:
            total.set(splat(0.0, lanes))
        for block, products in enumerate(RIGHT_BLOCKS):
            with nest.when(tirx.EQ(across, index(block % 2))), nest.loop(layout.chunks) as chunk:
                left = self._left(strip, down * 2 + block // 2, row, chunk)
                rights = [self._filters(product, chunk, panel) for product in products]
                with nest.loop(config.depth + nest.zero) as k:
                    value = nest.let(splat(nest.load(self.operands[0], left + k), lanes))
                    for i, total in enumerate(sums):
                        terms = (
                            nest.load(self.operands[1], x + k * config.q + i * lanes, lanes) for x in rights
                        )
                        total.set(fma(value, reduce(tirx.Add, terms), total.get()))
