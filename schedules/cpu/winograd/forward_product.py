"""The forward pass's products in the broadcast mapping: a tile's element meets q output channels."""

from collections.abc import Sequence

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.loops import (
    Index,
    Nest,
    minimum,
)
from slicewright.schedules.cpu.product import Accumulators, Stream
from slicewright.schedules.cpu.winograd.forward_layout import ForwardLayout
from slicewright.schedules.sizes import Size, typical

_BUSY_SUMS = 8  # a tile with fewer waits for its multiply-adds


def multiply_panel(
    layout: ForwardLayout,
    nest: Nest,
    buffers: Sequence[tirx.Buffer],
    start: Index,
    blocks: tuple[Index, Index],
    panel: Index,
    width: int,
) -> None:
    """`buffers` hold the tiles from `start` on, the filters and the products."""
    (tiles, filters, products), config, lanes = buffers, layout.config, layout.conv.lanes
    with nest.loop(layout.points) as point:
        weights = nest.let((panel * (config.q * layout.points) + point * width) * layout.depth)

        def multiply_block(block: Index, rows: int, skipped: Index = 0) -> None:
            if isinstance(rows, Size):
                # An open rest goes in lower tiles of one height. What they multiply past it is never read.
                height = min(max(-(-config.rows // 3), _BUSY_SUMS * lanes // width), config.rows)
                with nest.loop(-(-rows // height)) as i:
                    multiply_block(block, height, nest.let(minimum(i * height, config.rows - height)))
                return
            local = nest.let(block - blocks[0])
            tiles_at = nest.let(
                start + point * layout.tile_pitch + local * layout.block_floats + skipped * lanes
            )
            product = _product(layout, nest, tiles, tiles_at, filters, weights, local, rows, width)
            at = nest.let(
                point * layout.product_pitch + local * (config.rows * config.q) + skipped * config.q
            )
            for row, column in np.ndindex(rows, width // lanes):
                nest.store(products, at + (row * config.q + column * lanes), product[row, column])

        nest.blocks(layout.tiles, config.rows, *blocks, multiply_block)


def _product(
    layout: ForwardLayout,
    nest: Nest,
    tiles: tirx.Buffer,
    tiles_at: Index,
    filters: tirx.Buffer,
    filters_at: Index,
    block: Index,
    rows: int,
    width: int,
) -> Accumulators:
    """One point of `rows` tiles times `width` filters, summed over the channels."""
    config, lanes, channels = layout.config, layout.conv.lanes, layout.depth
    product = Accumulators(nest, layout.micro_kernel, rows, width // lanes, lanes)
    # The task's blocks share out the fetching of the next point's filters.
    rate = -(-width // max(typical(layout.blocks // config.tile_parts), 1))
    ahead = Stream(filters, nest.let(filters_at + (width + block * rate) * channels), rate)

    def add_vector(vector: Index, depth: int) -> None:
        scalars = nest.let(tiles_at + vector * (config.rows * lanes))
        weights = nest.let(filters_at + vector * (lanes * width))
        product.add_products(
            depth,
            lambda row, k: nest.load(tiles, scalars + k + row * lanes),
            lambda k, column: nest.load(filters, weights + k * width + column * lanes, lanes),
            config.unroll,
            [ahead.after(vector * lanes)] if config.prefetch & 1 else [],
        )

    nest.blocks(channels, lanes, 0, layout.channel_vectors, add_vector)
    return product
