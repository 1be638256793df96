"""Winograd's forward pass on a CPU: transform a block of tiles, multiply, and transform back.

This is the broadcast mapping: an element of a tile is broadcast over q output channels, one in each lane.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import (
    LINE,
    Index,
    Nest,
    Value,
    define,
    divide,
    maximum,
    minimum,
    share,
    splat,
)
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.cpu.product import Accumulators, Stream, pack_panels
from slicewright.schedules.winograd.phases import Phases
from slicewright.schedules.winograd.tiles import Patch, multiply, transform_columns
from slicewright.schedules.winograd.transforms import Transform, transform


@dataclass(frozen=True)
class WinogradConfig:
    t: int  # an input tile's width
    q: int  # output channels in a register tile, and in a panel of filters
    rows: int  # tiles in a register tile
    height: int  # an input tile's height
    tile_parts: int = 1  # a task takes one part of the tiles and one of the panels
    panel_parts: int = 1  # above 1, the tiles are transformed once for all tasks, in a stage of their own
    unroll: int = 1
    prefetch: int = 7  # bits: 1 filters, 2 the output, 4 the image


@dataclass(frozen=True)
class WinogradConv:
    """For one group, stride 1 and a channels-last image.

    With `pooled`, the output's view has the convolution's shape but the strides of its 2x2 maximum, which is
    what is stored. Tiles must then have an even number of outputs each way.
    """

    conv: Convolution
    config: WinogradConfig
    pooled: bool = False
    phases: Phases | None = None  # makes the image of `conv` out of the operand, in the temporary

    @property
    def transforms(self) -> tuple[Transform, Transform]:
        size = self.conv.window.size
        return transform(self.config.height, size[0]), transform(self.config.t, size[1])

    @cached_property
    def steps(self) -> tuple[int, int]:
        """A tile's outputs."""
        size = self.conv.window.size
        return self.config.height - size[0] + 1, self.config.t - size[1] + 1

    @cached_property
    def grid(self) -> tuple[int, int]:
        """An image's tiles."""
        _, _, height, width = self.conv.output.shape
        return -(-height // self.steps[0]), -(-width // self.steps[1])

    @property
    def tiles(self) -> int:
        return self.conv.output.shape[0] * self.grid[0] * self.grid[1]

    @property
    def blocks(self) -> int:
        """Register tiles."""
        return -(-self.tiles // self.config.rows)

    @property
    def points(self) -> int:
        return self.config.height * self.config.t

    @property
    def staged(self) -> bool:
        return self.config.panel_parts > 1

    @property
    def channel_vectors(self) -> int:
        return -(-self.conv.group_channels // self.conv.lanes)

    @property
    def block_floats(self) -> int:
        """Transformed tiles lie as [point][block][vector of channels][row][lane], in the product's order."""
        return self.channel_vectors * self.config.rows * self.conv.lanes

    @property
    def part_blocks(self) -> int:
        return -(-self.blocks // self.config.tile_parts)

    @property
    def tile_pitch(self) -> int:
        return _odd_lines((self.blocks if self.staged else self.part_blocks) * self.block_floats)

    @property
    def product_pitch(self) -> int:
        """Products lie as [point][tile][q]."""
        return _odd_lines(self.part_blocks * self.config.rows * self.config.q)

    @property
    def _staged_floats(self) -> int:
        return self.points * self.tile_pitch if self.staged else 0

    @property
    def _origin(self) -> int:
        return self._staged_floats if self.phases else 0

    @property
    def temporary(self) -> int:
        return 4 * (self._staged_floats + (self.conv.source.span if self.phases else 0))

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        """Filters become [panel][point][channel][q]."""
        if operand != 1:
            return constant
        constant = self.phases.filters(constant) if self.phases else constant
        vertical, horizontal = self.transforms
        matrix = np.kron(vertical.filter, horizontal.filter)
        panels = pack_panels(constant.transpose(2, 3, 1, 0), self.config.q, self.conv.lanes)
        points = [
            matrix @ panel.astype(np.float64, order="C").reshape(matrix.shape[1], -1) for panel in panels
        ]
        return np.concatenate(points, axis=None, dtype=np.float32)

    def stages(self) -> list[Stage]:
        operands, config = ["float32"] * self.conv.operands, self.config
        scratch = 4 * self.points * (self.product_pitch + (0 if self.staged else self.tile_pitch))
        main = Stage(lambda: define(operands, self._task), config.tile_parts * config.panel_parts, scratch)
        stages = [self.phases.stage(self._origin)] if self.phases else []
        if self.staged:
            stages.append(Stage(lambda: define(operands, self._input_task), self._input_tasks))
        return [*stages, main]

    @property
    def _input_tasks(self) -> int:
        return min(self.tiles, max(8, self._staged_floats >> 16))

    def _input_task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        first, last = share(self.tiles, self._input_tasks, task)
        with nest.loop(last - first) as i:
            tile = nest.let(first + i)
            self._transform_input(
                nest, temporary if self.phases else operands[0], tile, temporary, self._slot(tile)
            )

    def _task(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        temporary: tirx.Buffer,
        scratch: tirx.Buffer,
        task: Value,
    ) -> None:
        conv, config = self.conv, self.config
        tile_part, panel_part = divide(task, config.panel_parts)
        first, last = map(nest.let, share(self.blocks, config.tile_parts, tile_part))
        first_tile = nest.let(first * config.rows)
        tiles = nest.let(minimum(last * config.rows, self.tiles) - first_tile)
        if self.staged:
            transformed, start = temporary, first * self.block_floats
        else:
            transformed, start = scratch, self.points * self.product_pitch
            with nest.loop(tiles) as i:
                self._transform_input(
                    nest,
                    temporary if self.phases else operands[0],
                    first_tile + i,
                    scratch,
                    start + self._slot(i),
                )
        output = self._output(nest, operands, temporary)
        first_panel, last_panel = share(-(-conv.group_filters // config.q), config.panel_parts, panel_part)
        with nest.loop(last_panel - first_panel) as i:
            panel = nest.let(first_panel + i)

            whole, rest = divmod(conv.padded_filters, config.q)
            for width, condition in ((config.q if whole else 0, panel < whole), (rest, panel >= whole)):
                if width:
                    with nest.when(condition):
                        self._multiply_panel(
                            nest, (transformed, operands[1], scratch), start, (first, last), panel, width
                        )
            vectors = nest.let(
                divide(minimum(conv.padded_filters - panel * config.q, config.q), conv.lanes)[0]
            )
            with nest.loop(tiles) as i:
                image, y, x = self._locate(nest, first_tile + i)
                with nest.loop(vectors) as vector:
                    channel = nest.let(panel * config.q + vector * conv.lanes)
                    at = nest.let(i * config.q + vector * conv.lanes)
                    self._transform_output(nest, scratch, at, output, (image, y, x), channel)

    def _output(self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer) -> Output:
        return Output(nest, self.conv.epilogue, operands[2:], self.conv.lanes)

    def _pixel(self, nest: Nest, source: tirx.Buffer, at: Index, vector: Index) -> Value:
        """A `vector` of channels that lies `at` an offset of the image."""
        return nest.load(source, at + self._origin, self.conv.lanes)

    def _multiply_panel(
        self,
        nest: Nest,
        buffers: Sequence[tirx.Buffer],
        start: Index,
        blocks: tuple[Index, Index],
        panel: Index,
        width: int,
    ) -> None:
        """`buffers` hold the tiles from `start` on, the filters and the products."""
        (tiles, filters, products), config, lanes = buffers, self.config, self.conv.lanes
        with nest.loop(self.points) as point:
            weights = nest.let((panel * (config.q * self.points) + point * width) * self.conv.group_channels)

            def multiply_block(block: Index, rows: int) -> None:
                local = nest.let(block - blocks[0])
                tiles_at = nest.let(start + point * self.tile_pitch + local * self.block_floats)
                product = self._product(nest, tiles, tiles_at, filters, weights, local, rows, width)
                at = nest.let(point * self.product_pitch + local * (config.rows * config.q))
                for row, column in np.ndindex(rows, width // lanes):
                    nest.store(products, at + (row * config.q + column * lanes), product[row, column])

            nest.blocks(self.tiles, config.rows, *blocks, multiply_block)

    def _slot(self, tile: Index) -> Index:
        block, row = divide(tile, self.config.rows)
        return block * self.block_floats + row * self.conv.lanes

    def _locate(self, nest: Nest, tile: Index) -> tuple[Index, Index, Index]:
        """The image, row and column of a tile's first output."""
        band, x = divide(nest.let(tile), self.grid[1])
        image, y = divide(band, self.grid[0])
        return nest.let(image), nest.let(y * self.steps[0]), nest.let(x * self.steps[1])

    def _transform_input(
        self, nest: Nest, source: tirx.Buffer, tile: Index, target: tirx.Buffer, slot: Index
    ) -> None:
        """Read the tile in place. Outside the image, a row is skipped and a column is multiplied by zero."""
        conv, config, lanes = self.conv, self.config, self.conv.lanes
        (_, _, height, width), (image_stride, _, row_stride, pitch) = conv.source.shape, conv.source.strides
        vertical, horizontal = self.transforms
        image, y, x = self._locate(nest, tile)
        y, x = (
            nest.let(tirx.const(-pad, "int64") + at)
            for at, pad in zip((y, x), conv.window.pads, strict=False)
        )
        slot = nest.let(slot)
        with nest.loop(self.channel_vectors) as vector:
            patch = Patch(nest, config.height, config.t, lanes)

            def transform_rows(inside: bool) -> None:
                with nest.loop(config.height) as i:
                    with nest.when(tirx.all(y + i >= 0, y + i < height)):
                        row = nest.let(image * image_stride + (y + i) * row_stride + vector * lanes)
                        values = []
                        for j in range(config.t):
                            column = x + j if inside else minimum(maximum(x + j, 0), width - 1)
                            value = self._pixel(nest, source, row + column * pitch, vector)
                            values.append(
                                value if inside else value * splat((column == x + j).astype("float32"), lanes)
                            )
                        if config.prefetch & 4:
                            for j in range(config.t, config.t + self.steps[1]):
                                nest.prefetch(source, row + (x + j) * pitch + self._origin, 2)
                        for j, value in enumerate(multiply(nest, horizontal.input, values)):
                            patch[i, j] = value
                    with nest.otherwise():
                        for j in range(config.t):
                            patch[i, j] = splat(0.0, lanes)

            with nest.when(tirx.all(x >= 0, x + config.t <= width)):
                transform_rows(inside=True)
            with nest.otherwise():
                transform_rows(inside=False)
            at = nest.let(slot + vector * (config.rows * lanes))
            transform_columns(
                nest,
                vertical.input,
                config.t,
                lambda i, j: patch[i, j],
                lambda i, j, value: nest.store(target, at + (j + i * config.t) * self.tile_pitch, value),
            )

    def _product(
        self,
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
        config, lanes, channels = self.config, self.conv.lanes, self.conv.group_channels
        product = Accumulators(nest, rows, width // lanes, lanes)
        # The task's blocks share out the fetching of the next point's filters.
        rate = -(-width // (self.blocks // config.tile_parts))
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

        nest.blocks(channels, lanes, 0, self.channel_vectors, add_vector)
        return product

    def _transform_output(
        self,
        nest: Nest,
        products: tirx.Buffer,
        at: Index,
        output: Output,
        corner: Sequence[Index],
        channel: Index,
    ) -> None:
        conv, config, (down, across), (image, y, x) = self.conv, self.config, self.steps, corner
        vertical, horizontal = self.transforms
        shrink = 2 if self.pooled else 1
        height, width = (extent // shrink * shrink for extent in conv.output.shape[2:])
        patch = Patch(nest, down, config.t, conv.lanes)
        transform_columns(
            nest,
            vertical.output,
            config.t,
            lambda i, j: nest.load(products, at + (j + i * config.t) * self.product_pitch, conv.lanes),
            lambda i, j, value: patch.__setitem__((i, j), value),
        )
        with nest.loop(divide(minimum(height - y, down), shrink)[0]) as band:
            rows = [
                multiply(nest, horizontal.output, [patch[band * shrink + i, j] for j in range(config.t)])
                for i in range(shrink)
            ]
            row, column = divide(y, shrink)[0] + band, divide(x, shrink)[0]
            starts = [
                nest.let(image * view.strides[0] + row * view.strides[2] + column * view.strides[3])
                for view in conv.results
            ]
            for j in range(across // shrink):
                offsets = [
                    start + j * view.strides[3] for start, view in zip(starts, conv.results, strict=True)
                ]
                always = j * shrink < width - (self.grid[1] - 1) * across
                with nest.when(always or x + j * shrink < width):
                    window = [value for values in rows for value in values[j * shrink : (j + 1) * shrink]]
                    value, *others = (output.finish(value, offsets, channel) for value in window)
                    for other in others:
                        value = nest.let(tirx.max(value, other))
                    output.store_within(value, offsets[-1], channel, conv.group_filters)
                if config.prefetch & 2:
                    steps = [across // shrink * view.strides[3] for view in conv.results]
                    output.prefetch([a + b for a, b in zip(offsets, steps, strict=True)], channel, 1, 2)


def _odd_lines(floats: int) -> int:
    """Round up to an odd number of cache lines, so that a tile's points fall in different cache sets."""
    return (-(-floats // LINE) | 1) * LINE
