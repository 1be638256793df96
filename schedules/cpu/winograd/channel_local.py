"""Winograd's forward pass in the channel-local mapping, where a lane holds an input channel.

q tiles of different input channels and one batch position lie in the lanes, each beside that channel's
filters, and are multiplied there. Only finished sums cross lanes. No lane idles for want of output channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.loops import Index, Nest, Value, index, splat
from slicewright.schedules.cpu.product import EMITTERS, pack_panels
from slicewright.schedules.cpu.shuffles import sum_lanes
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig


@dataclass(frozen=True)
class LocalConfig:
    t: int
    q: int  # input channels in flight
    rows: int  # tiles in a register tile
    height: int
    filters: int  # output channels in a register tile: a power of two, and at most a vector
    tile_parts: int = 1
    panel_parts: int = 1

    def transforms(self, lanes: int) -> WinogradConfig:
        """The transforms and the tasks are the broadcast mapping's, with panels of one vector."""
        return WinogradConfig(self.t, lanes, self.rows, self.height, self.tile_parts, self.panel_parts)


@dataclass(frozen=True, kw_only=True)
class LocalConv(WinogradConv):
    local: LocalConfig

    @property
    def in_place(self) -> bool:
        return False

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        """Filters become [panel of input channels][point][output channel][q]."""
        if operand != 1:
            return constant
        constant = self.phases.filters(constant) if self.phases else constant
        points = self.definition.constant_filters(constant.transpose(2, 3, 0, 1))
        return np.concatenate(pack_panels(points, self.local.q, self.conv.lanes), axis=None)

    def _pixel(self, nest: Nest, source: tirx.Buffer, at: Index, vector: Index) -> Value:
        """Lanes beyond the last channel take part in the sums, so they must be zero."""
        value, lanes = super()._pixel(nest, source, at, vector), self.conv.lanes
        if self.conv.group_channels % lanes == 0:
            return value
        channels = tirx.Ramp(index(vector * lanes).astype("int32"), 1, lanes)
        return tirx.Select(
            channels < tirx.Broadcast(self.conv.group_channels, lanes), value, splat(0.0, lanes)
        )

    def _multiply_panel(
        self,
        nest: Nest,
        buffers: Sequence[tirx.Buffer],
        start: Index,
        blocks: tuple[Index, Index],
        panel: Index,
        width: int,
    ) -> None:
        local, lanes, products = self.local, self.conv.lanes, buffers[2]

        def multiply_point(point: Index, first: Index, count: int) -> None:
            def multiply_group(group: Index, filters: int) -> None:
                def multiply_block(block: Index, rows: int) -> None:
                    number = nest.let(block - blocks[0])
                    tiles_at = nest.let(start + point * self.tile_pitch + number * self.block_floats)
                    sums = self._lane_sums(
                        nest, buffers, tiles_at, point, first + group * local.filters, rows, filters
                    )
                    at = point * self.product_pitch + number * (local.rows * lanes) + group * local.filters
                    self._store_totals(nest, sums, products, nest.let(at))

                nest.blocks(self.tiles, local.rows, *blocks, multiply_block)

            nest.blocks(count, local.filters, 0, -(-count // local.filters), multiply_group)

        with nest.loop(self.points) as point:
            whole, rest = divmod(self.conv.group_filters, lanes)
            for count, condition in ((lanes if whole else 0, panel < whole), (rest, panel >= whole)):
                if count:
                    with nest.when(condition):
                        multiply_point(point, panel * lanes, count)

    def _lane_sums(
        self,
        nest: Nest,
        buffers: Sequence[tirx.Buffer],
        tiles_at: Index,
        point: Index,
        first: Index,
        rows: int,
        filters: int,
    ) -> list[list[Value]]:
        """For each of `rows` tiles and `filters` filters, each lane's sum over its own channels."""
        local, lanes, total = self.local, self.conv.lanes, self.conv.group_filters
        zero, multiply_add = splat(0, lanes, self.micro_kernel.sums), EMITTERS[self.micro_kernel.name]
        sums = [[nest.register(zero) for _ in range(filters)] for _ in range(rows)]

        def add_panel(panel: Index, width: int) -> None:
            tiles = nest.let(tiles_at + panel * (local.q * local.rows))
            weights = nest.let(panel * (local.q * self.points * total) + (point * total + first) * width)
            for lane in range(0, width, lanes):
                own = [
                    nest.let(nest.load(buffers[1], weights + (k * width + lane), lanes))
                    for k in range(filters)
                ]
                for row, registers in enumerate(sums):
                    tile = nest.let(nest.load(buffers[0], tiles + (lane * local.rows + row * lanes), lanes))
                    for register, weight in zip(registers, own, strict=True):
                        register.set(multiply_add(tile, weight, register.get()))

        channels = self.channel_vectors * lanes
        nest.blocks(
            channels, local.q, nest.zero, -(-channels // local.q), add_panel
        )  # `zero` prevents unrolling, which would spill
        return [[nest.let(register.get()) for register in registers] for registers in sums]

    def _store_totals(self, nest: Nest, sums: list[list[Value]], products: tirx.Buffer, at: Index) -> None:
        """Sums across lanes, for as many tiles at once as fill a vector."""
        lanes, slots = self.conv.lanes, 1 << (len(sums[0]) - 1).bit_length()
        padded = [[*row, *[splat(0.0, lanes)] * (slots - len(row))] for row in sums]
        for first in range(0, len(sums), lanes // slots):
            rows = padded[first : first + lanes // slots]
            totals = sum_lanes(nest, [value for row in rows for value in row], lanes)
            for i in range(len(rows)):
                own = tirx.Shuffle([totals], list(range(i * slots, (i + 1) * slots)))
                nest.store(products, at + (first + i) * lanes, own)
