"""The forward pass's products in the broadcast mapping: a tile's element meets q output channels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.loops import (
    LINE,
    Index,
    Nest,
    divide,
    index,
    minimum,
)
from slicewright.schedules.cpu.paired_product import HEADER, PairedRows
from slicewright.schedules.cpu.product import Accumulators, Stream
from slicewright.schedules.cpu.winograd.forward_layout import ForwardLayout
from slicewright.schedules.sizes import Size, typical

_BUSY_SUMS = 8  # a tile with fewer waits for its multiply-adds


def multiply_point(
    layout: ForwardLayout,
    nest: Nest,
    buffers: Sequence[tirx.Buffer],
    start: Index,
    blocks: tuple[Index, Index],
    panel: Index,
    width: int,
    point: Index,
) -> None:
    """`buffers` hold the tiles from `start` on, the filters and the products."""
    config, panel_size = layout.config, layout.config.q * layout.total_depth
    before, depth = map(nest.let, layout.point_channels(point))
    longest = layout.depth + HEADER * config.paired
    lead: Index = (config.chunk or longest) * width  # from these filters to the next that are read
    if config.by_points:
        is_last = index(panel + 1) * width >= layout.conv.padded_filters
        lead = nest.let(tirx.Select(is_last, index(depth * width - panel * panel_size), index(panel_size)))
    with nest.loop(divide(depth, config.chunk)[0] if config.chunk else 1) as i:
        done = nest.let(i * config.chunk)
        filters = nest.let(panel * panel_size + (before + done) * width)
        tiles = nest.let(start + point * layout.tile_pitch + done * config.rows)
        writer = _ChunkWriter(
            layout,
            nest,
            buffers,
            tiles,
            filters,
            lead,
            panel,
            point,
            blocks[0],
            width,
            done,
            config.chunk or depth,
        )
        nest.blocks(layout.tiles, config.rows, *blocks, writer.multiply_block)


@dataclass
class _ChunkWriter:
    """One point of a task's tiles times `width` filters, over `depth` channels after the `done` ones."""

    layout: ForwardLayout
    nest: Nest
    buffers: Sequence[tirx.Buffer]
    tiles_at: Index
    filters_at: Index
    lead: Index
    panel: Index
    point: Index
    first_block: Index
    width: int
    done: Index
    depth: Index

    def multiply_block(self, block: Index, rows: int, skipped: Index = 0) -> None:
        layout, nest, config, lanes = self.layout, self.nest, self.layout.config, self.layout.conv.lanes
        if isinstance(rows, Size):
            # An open rest goes in lower tiles of one height. What they multiply past it is never read.
            height = min(max(-(-config.rows // 3), _BUSY_SUMS * lanes // self.width), config.rows)
            with nest.loop(-(-rows // height)) as i:
                self.multiply_block(block, height, nest.let(minimum(i * height, config.rows - height)))
            return
        local, vectors = nest.let(block - self.first_block), self.width // lanes
        at = nest.let(
            self.point * layout.product_pitch + (local * config.rows + skipped) * layout.product_row
        )
        places = {
            (row, x): at + (row * layout.product_row + x * lanes) for row, x in np.ndindex(rows, vectors)
        }
        tiles_at = nest.let(self.tiles_at + local * layout.block_floats + skipped * lanes)
        if config.paired:
            sums = self._paired_sums(local, tiles_at, rows)
        else:
            sums = Accumulators(nest, layout.micro_kernel, rows, vectors, lanes)
            if config.chunk:
                with nest.when(self.done > 0):
                    for cell, place in places.items():
                        sums[cell] = nest.load(self.buffers[2], place, lanes)
            self._add_products(sums, local, tiles_at)
        for cell, place in places.items():
            nest.store(self.buffers[2], place, sums[cell])

    def _next_filters(self, block: Index) -> list[Stream]:
        """The task's blocks share out the fetching. A chunk of filters fits the first cache."""
        layout, config = self.layout, self.layout.config
        rate = -(-self.width // max(typical(layout.blocks // config.tile_parts), 1))
        first = self.nest.let(self.filters_at + self.lead + block * rate * self.depth)
        return [Stream(self.buffers[1], first, rate, 1 if config.chunk else 2)] if config.prefetch & 1 else []

    def _paired_sums(self, block: Index, tiles_at: Index, count: int) -> Accumulators:
        """The first panel scales the tiles where they lie."""
        layout, nest, (tiles, filters, _) = self.layout, self.nest, self.buffers
        rows = PairedRows(nest, tiles, tiles_at, count, layout.config.rows, layout.depth // LINE)
        factors = layout.conv.padded_filters * layout.total_depth + self.point * layout.depth

        def sweep(store_line: Callable[..., None]) -> None:
            with nest.loop(rows.lines + nest.zero) as line:
                store_line(line, lambda row: nest.load(tiles, rows.at(line, row), LINE))

        with nest.when(index(self.panel) < 1):
            rows.fill(lambda line: nest.load(filters, factors + line * LINE, LINE), sweep)
        return rows.multiply(filters, self.filters_at, self.width // LINE, LINE, self._next_filters(block))

    def _add_products(self, sums: Accumulators, block: Index, tiles_at: Index) -> None:
        layout, nest, config, lanes = self.layout, self.nest, self.layout.config, self.layout.conv.lanes
        (tiles, filters, _), width, longest = self.buffers, self.width, config.chunk or layout.depth
        streams = self._next_filters(block)

        def add_vector(vector: Index, depth: int) -> None:
            scalars = nest.let(tiles_at + vector * (config.rows * lanes))
            weights = nest.let(self.filters_at + vector * (lanes * width))
            sums.add_products(
                depth,
                lambda row, k: nest.load(tiles, scalars + k + row * lanes),
                lambda k, column: nest.load(filters, weights + k * width + column * lanes, lanes),
                config.unroll,
                [stream.after(vector * lanes) for stream in streams],
            )

        vectors = divide(self.depth + (lanes - 1), lanes)[0]
        nest.blocks(longest, lanes, 0, vectors, add_vector)
