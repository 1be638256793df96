"""Direct convolution as a product of pixels and panels of filters. It also serves dense layers."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.axes import Axes
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, divide, share
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.cpu.padding import Padding
from slicewright.schedules.cpu.product import Accumulators, Stream, pack_panels
from slicewright.schedules.sizes import is_open, magnitude, surely, typical
from slicewright.targets.micro_kernels import FMA, MicroKernel

_MANY_FILTERS = 512  # values for each pixel
_FILTERS_AHEAD = 2048  # words: far enough to cross the pages at which the hardware's prefetching stops


@dataclass(frozen=True)
class DirectConfig:
    rows: int  # pixels in a register tile
    q: int  # output channels in a register tile, and in a panel of filters
    pixel_parts: int = 1  # a task takes one part of the pixels and one of the panels
    panel_parts: int = 1
    panels_outer: bool = True  # whether a task keeps a panel and sweeps its pixels, or the reverse
    unroll: int = 1
    prefetch: int = 7  # bits: 1 filters, 2 the output, 4 the image
    paired: bool = False  # whether it trades multiplications for additions: see `PairedConv`


@dataclass(frozen=True)
class DirectConv:
    conv: Convolution
    config: DirectConfig
    micro_kernel: MicroKernel = FMA

    @cached_property
    def padding(self) -> Padding | None:
        conv = self.conv
        padding = Padding(conv.source, conv.reach, *conv.window.pads[:2], conv.lanes)
        return padding if self._reads_padding else None

    @property
    def _reads_padding(self) -> bool:
        conv = self.conv
        inside = (surely(a <= b) for a, b in zip(conv.reach, conv.source.shape[2:], strict=True))
        return conv.window.pads[:2] != (0, 0) or not all(inside)

    @property
    def temporary(self) -> int:
        return self.padding.view.nbytes if self.padding else 0

    @cached_property
    def pixels(self) -> Axes:
        """Output pixels, in the image that is read, each full operand and the output."""
        (batch, _, height, width), steps = self.conv.output.shape, self.conv.window.strides
        image, _, row, column = self._strides
        results = [(view.strides[0], *view.strides[2:]) for view in self.conv.results]
        return Axes.merged((batch, height, width), [(image, row * steps[0], column * steps[1]), *results])

    @cached_property
    def taps(self) -> Axes:
        """The reduction over a group's channels and the window, in the order of the image's memory."""
        extents = (self.conv.group_channels, *self.conv.window.size)
        strides = self._tap_strides
        order = self._tap_order
        return Axes.merged(tuple(extents[i] for i in order), [tuple(strides[i] for i in order)])

    @property
    def run_steps(self) -> int:
        """The micro-kernel's steps along the last axis of `taps`."""
        return -(-self.taps.extents[-1] // self.micro_kernel.depth)

    @property
    def steps(self) -> int:
        return math.prod(self.taps.extents[:-1]) * self.run_steps

    @property
    def header(self) -> int:
        """Elements for each filter with which a panel starts."""
        return 0

    @property
    def column(self) -> int:
        """Elements that a filter takes in a panel."""
        return self.header + self.steps * self.micro_kernel.depth

    @property
    def _strides(self) -> tuple[int, ...]:
        return (self.padding.view if self.padding else self.conv.source).strides

    @property
    def _tap_strides(self) -> tuple[int, int, int]:
        (_, channel, row, column), dilations = self._strides, self.conv.window.dilations
        return channel, row * dilations[0], column * dilations[1]

    @property
    def _tap_order(self) -> list[int]:
        return sorted(range(3), key=lambda axis: magnitude(self._tap_strides[axis]), reverse=True)

    def matrix(self, filters: np.ndarray) -> np.ndarray:
        """One filter a column, in the order of `taps`."""
        return filters.transpose(*(axis + 1 for axis in self._tap_order), 0).reshape(-1, len(filters))

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        if operand != 1:
            return constant
        filters = self.matrix(constant)
        packed = np.empty(self.conv.groups * len(filters) * self.conv.padded_filters, self.micro_kernel.right)
        start = 0
        for group in np.split(filters, self.conv.groups, axis=1):
            for panel in pack_panels(group, self.config.q, self.conv.lanes):
                packed[start : start + panel.size].reshape(panel.shape)[...] = panel
                start += panel.size
        return packed

    def stages(self) -> list[Stage]:
        tasks = self.config.pixel_parts * self.conv.groups * self.config.panel_parts
        operands = self._operand_types
        product = Stage(lambda: define(operands, self.write_task, self.micro_kernel.left), tasks)
        return [self.padding.stage(operands), product] if self.padding else [product]

    @property
    def _operand_types(self) -> list[str]:
        return self.conv.operand_types

    @property
    def _writer(self) -> type["TileWriter"]:
        return TileWriter

    @property
    def _tails(self) -> Sequence[int]:
        """Where few pixels meet many filters, each short last tile reads them only once."""
        heavy = self.taps.size * self.conv.group_filters >= _MANY_FILTERS * max(typical(self.pixels.size), 64)
        return range(1, min(self.config.rows, 9)) if heavy and len(self.pixels.extents) == 1 else ()

    def write_task(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        temporary: tirx.Buffer,
        scratch: tirx.Buffer,
        task: Value,
    ) -> None:
        conv, config = self.conv, self.config
        pixel_part, rest = divide(task, conv.groups * config.panel_parts)
        group, panel_part = divide(rest, config.panel_parts) if conv.groups > 1 else (0, rest)
        blocks = share(-(-self.pixels.size // config.rows), config.pixel_parts, pixel_part)
        panels = share(-(-conv.group_filters // config.q), config.panel_parts, panel_part)
        writer = self._writer(
            self,
            nest,
            temporary if self.padding else operands[0],
            operands,
            scratch,
            group,
            blocks[0],
            panels[0],
        )

        sweep = partial(nest.runs, self.pixels.size, config.rows, *blocks, tails=self._tails)

        def sweep_pixels(panel: Index, width: int) -> None:
            sweep(lambda first, rows: writer.tile(first, rows, panel, width))

        def sweep_panels(first: Index, rows: int) -> None:
            nest.blocks(
                conv.group_filters, config.q, *panels, lambda *panel: writer.tile(first, rows, *panel)
            )

        if config.panels_outer:
            nest.blocks(conv.group_filters, config.q, *panels, sweep_pixels)
        else:
            sweep(sweep_panels)


@dataclass
class TileWriter:
    kernel: DirectConv
    nest: Nest
    image: tirx.Buffer
    operands: Sequence[tirx.Buffer]
    scratch: tirx.Buffer
    group: Index
    first_block: Index
    first_panel: Index

    def tile(self, first: Index, rows: int, panel: Index, width: int) -> None:
        kernel, nest, conv, config = self.kernel, self.nest, self.kernel.conv, self.kernel.config
        lanes, vectors = conv.lanes, -(-width // conv.lanes)
        offsets = kernel.pixels.block_offsets(nest, first, config.rows, rows)
        channel = nest.let(self.group * conv.group_filters + panel * config.q)
        filters = nest.let((self.group * conv.padded_filters + panel * config.q) * kernel.column)
        output = self._output()
        if config.prefetch & 2:
            for _, *positions in offsets:
                output.prefetch(positions, channel, width)
        streams = (
            self._next_filters(divide(first, config.rows)[0], filters, rows) if config.prefetch & 1 else []
        )
        streams += self._next_pixels(panel, offsets[0][0]) if config.prefetch & 4 else []
        tile = self._products(first, [pixel for pixel, *_ in offsets], panel, filters, vectors, streams)
        for row, (_, *positions) in enumerate(offsets):
            for column in range(vectors):
                output.store(tile[row, column], positions, channel + column * lanes, width - column * lanes)

    def _products(
        self,
        first: Index,
        pixels: Sequence[Index],
        panel: Index,
        filters: Index,
        vectors: int,
        streams: Sequence[Stream],
    ) -> Accumulators:
        """A tile's sums. `pixels` are offsets in the image, and `filters` is where the panel starts."""
        kernel, nest, taps = self.kernel, self.nest, self.kernel.taps
        tile = self._accumulators(filters, len(pixels), vectors)
        with ExitStack() as loops:
            tap, run = self.group * (kernel.conv.group_channels * kernel._strides[1]), 0
            for extent, (stride,) in zip(taps.extents[:-1], taps.strides, strict=False):
                i = loops.enter_context(nest.loop(extent))
                tap, run = tap + i * stride, run * extent + i
            self._add_run(tile, [nest.let(pixel + tap) for pixel in pixels], panel, filters, run, streams)
        return tile

    def _output(self) -> Output:
        return Output(self.nest, self.kernel.conv.epilogue, self.operands[2:], self.kernel.conv.lanes)

    def _accumulators(self, filters: Index, rows: int, vectors: int) -> Accumulators:
        return Accumulators(self.nest, self.kernel.micro_kernel, rows, vectors, self.kernel.conv.lanes)

    def _scalar(self, at: Index) -> Value:
        return self.nest.load(self.image, at)

    def _vector(self, filters: Index, at: Index, column: int) -> Value:
        return self.nest.load(self.operands[1], at, self.kernel.conv.lanes)

    def _operands(
        self, tile: Accumulators, starts: Sequence[Index], filters: Index, step: Index
    ) -> tuple[Callable[[int, Index], Value], Callable[[Index, int], Value]]:
        """What `add_products` reads from a `step` on, at which the tile's pixels are at `starts`."""
        kernel, lanes, depth = self.kernel, self.kernel.conv.lanes, self.kernel.micro_kernel.depth
        stride, vectors = kernel.taps.strides[-1][0] * depth, tile.vectors
        weights = self.nest.let(filters + (step * depth + kernel.header) * (vectors * lanes))
        return (
            lambda row, k: self._scalar(starts[row] + k * stride),
            lambda k, column: self._vector(
                filters, weights + (k * vectors + column) * (lanes * depth), column
            ),
        )

    def _add_run(
        self,
        tile: Accumulators,
        starts: Sequence[Index],
        panel: Index,
        filters: Index,
        run: Index,
        streams: Sequence[Stream],
    ) -> None:
        """The products along the last axis of the taps."""
        depth = self.kernel.run_steps
        step = self.nest.let(run * depth)
        tile.add_products(
            depth,
            *self._operands(tile, starts, filters, step),
            # Unrolled, overlapping windows would tempt LLVM to keep pixels in registers.
            1 if depth < 8 else self.kernel.config.unroll,
            [stream.after(step) for stream in streams],
        )

    def _next_filters(self, block: Index, filters: Index, rows: int) -> list[Stream]:
        """A panel's blocks of pixels share out the fetching of the next panel."""
        kernel, config = self.kernel, self.kernel.config
        if rows < config.rows and kernel._tails and is_open(kernel.pixels.size):
            # In a small request this tile is the only one, and does little but wait for the filters.
            ahead = self.nest.let(filters + _FILTERS_AHEAD * kernel.micro_kernel.depth)
            return [Stream(self.operands[1], ahead, config.q * kernel.micro_kernel.depth)]
        blocks = max(typical(-(-kernel.pixels.size // config.rows) // config.pixel_parts), 1)
        if not config.panels_outer or blocks == 1 or kernel.conv.padded_filters <= config.q:
            return []  # one plain sequential read, which the hardware prefetches best
        rate = -(-config.q * kernel.micro_kernel.depth // blocks)
        start = filters + config.q * kernel.column + (block - self.first_block) * (rate * kernel.steps)
        return [Stream(self.operands[1], self.nest.let(start), rate)]

    def _next_pixels(self, panel: Index, pixel: Index) -> list[Stream]:
        """A block's panels share out the fetching of the next block, if that is one piece of memory."""
        kernel, config, depth = self.kernel, self.kernel.config, self.kernel.steps
        if (
            len(kernel.pixels.extents) > 1
            or len(kernel.taps.extents) > 1
            or surely(kernel.pixels.size <= config.rows)
            or is_open(kernel.pixels.strides)
        ):
            return []
        span = config.rows * kernel.pixels.strides[0][0]
        panels = 1 if config.panels_outer else -(-kernel.conv.group_filters // config.q) // config.panel_parts
        rate = -(-span // (depth * typical(panels)))
        most = 2 * config.rows * kernel.micro_kernel.depth
        start = pixel + span + (0 if config.panels_outer else (panel - self.first_panel) * (rate * depth))
        return [Stream(self.image, self.nest.let(start), rate)] if rate <= most else []
