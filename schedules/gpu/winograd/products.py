"""The t * t products between the transforms, in both mappings.

*Broadcast* is a batch of tiled matrix products, in which shared memory hands each element of a tile to all
output channels. In the *channel-local* one a transformed tile never leaves the thread that made it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tvm import tirx

from slicewright.schedules.gpu.access import Cell, Line
from slicewright.schedules.gpu.block import Block, Index, Value, both, fma, number
from slicewright.schedules.gpu.kernel import Stage, ceil_div
from slicewright.schedules.gpu.matmul import packed_right
from slicewright.schedules.gpu.product import store_packed
from slicewright.schedules.gpu.staging import LeftReader, RightReader
from slicewright.schedules.gpu.tiling import Size
from slicewright.schedules.gpu.winograd.tiles import Local
from slicewright.schedules.gpu.winograd.transforms import Images, each


@dataclass(frozen=True)
class PackedProduct:
    """A batch of products between three buffers, in each of which the matrices follow one another.

    The rows of the right one and of the sums are padded to whole quads.
    """

    size: Size
    buffers: tuple[int, int, int]  # left, right, sums
    transposed: bool = False  # the left matrices lie column after column

    def left(self, block: Block, batch: Index, rows: list[Index], reach: int) -> LeftReader:
        size = self.size
        between, along = (1, size.rows) if self.transposed else (size.depth, 1)
        buffer = block.buffer(self.buffers[0], size.types[0])
        line = Line(buffer, along, size.depth, reach, not size.scalar)
        starts = [block.let(batch * (size.rows * size.depth) + row * between) for row in rows]
        return lambda k: [line.read(block, start, k) for start in starts]

    def right(self, block: Block, batch: Index, column: Index, reach: int) -> RightReader:
        return packed_right(block, self.buffers[1], self.size, batch, column, reach)

    def store(self, block: Block, batch: Index, cells: Sequence[Cell]) -> None:
        store_packed(block, self.buffers[2], self.size, batch, cells)


def local_forward(images: Images, local: Local, filters: int, sums: int) -> Stage:
    """A block takes one tile. Buffer `filters` lies as [output channel][point][input channel]."""
    write = partial(_local_forward, images, local, filters, sums)
    return Stage("winograd_local", images.tiles.count * local.splits, local.q, write)


def _local_forward(images: Images, local: Local, filters: int, sums: int, block: Block) -> None:
    tiles, points, channels = images.tiles, images.tiles.points, images.tiles.channels
    products = block.shared(local.columns * points * local.pitch)
    tile, split = block.unravel(block.index, (tiles.count, local.splits))
    rounds = ceil_div(tiles.filters, local.columns * local.splits)
    with block.loop(ceil_div(channels, local.q)) as chunk:
        # Spare threads repeat the last channel with zeros for filters, since all must reach the barriers.
        own = block.let(chunk * local.q + block.thread)
        channel, exists = block.let(tirx.min(own, channels - 1)), channels % local.q == 0 or own < channels
        values = images.tile(block, tile, channel)
        with block.loop(rounds) as turn:
            first = block.let((split * rounds + turn) * local.columns)
            with block.loop(local.columns) as column:
                start = block.let(tirx.min(first + column, tiles.filters - 1) * (points * channels) + channel)
                line = block.let(column * (points * local.pitch) + block.thread)
                weights = [
                    block.read(block.buffer(filters), start + point * channels, exists)
                    for point in range(points)
                ]
                for point, (value, weight) in enumerate(zip(values, weights, strict=True)):
                    block.write(products, line + point * local.pitch, value * weight)
            block.barrier()
            with block.loop(ceil_div(local.columns * points, local.q)) as step:
                line = block.let(step * local.q + block.thread)
                column, point = block.unravel(line, (local.columns, points))
                with block.when(both(line < local.columns * points, first + column < tiles.filters)):
                    at = block.let((point * tiles.count + tile) * tiles.pitch + first + column)
                    earlier = block.read(block.buffer(sums), at, chunk > 0)
                    total = _line_sum(block, products, line * local.pitch, local.q)
                    block.write(block.buffer(sums), at, earlier + total)
            block.barrier()


def _line_sum(block: Block, shared: tirx.Buffer, start: Index, length: int) -> Value:
    totals = [block.register(number(0)) for _ in range(4)]
    with block.loop(length // 4) as step:
        for total, value in zip(totals, block.read_lanes(shared, start + 4 * step, 4), strict=True):
            total.set(total.get() + value)
    return (totals[0].get() + totals[1].get()) + (totals[2].get() + totals[3].get())


def local_gradient(images: Images, local: Local, gradients: int, sums: int) -> Stage:
    """A thread walks through its channel's tiles with that channel's filter gradients beside them."""
    shape = local.splits, ceil_div(images.tiles.filters, local.columns), images.tiles.channels
    return each("winograd_local", shape, local.q, partial(_local_gradient, images, local, gradients, sums))


def _local_gradient(
    images: Images,
    local: Local,
    gradients: int,
    sums: int,
    block: Block,
    split: Index,
    group: Index,
    channel: Index,
) -> None:
    tiles, first = images.tiles, block.let(group * local.columns)
    totals = [[block.register(number(0)) for _ in range(local.columns)] for _ in range(tiles.points)]
    steps = ceil_div(tiles.count, local.splits)
    with block.loop(steps) as step:
        tile = block.let(split * steps + step)
        with block.when(tiles.count % local.splits == 0 or tile < tiles.count):
            values, start = images.tile(block, tile, channel), block.let(tile * tiles.pitch + first)
            for point, (value, row) in enumerate(zip(values, totals, strict=True)):
                at = start + point * tiles.count * tiles.pitch
                if local.columns == 4:
                    factors = block.read_lanes(block.buffer(gradients), at, 4)
                else:
                    factors = [block.read(block.buffer(gradients), at + j) for j in range(local.columns)]
                for total, factor in zip(row, factors, strict=True):
                    total.set(fma(value, factor, total.get()))
    start = block.let((split * (tiles.points * tiles.channels) + channel) * tiles.pitch + first)
    for point, row in enumerate(totals):
        for j, total in enumerate(row):
            block.write(block.buffer(sums), start + (point * tiles.channels * tiles.pitch + j), total.get())
