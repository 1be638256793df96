"""Direct convolution as a product of pixels and panels of filters. It also serves dense layers."""

from collections.abc import Sequence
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


@dataclass(frozen=True)
class DirectConfig:
    rows: int  # pixels in a register tile
    q: int  # output channels in a register tile, and in a panel of filters
    pixel_parts: int = 1  # a task takes one part of the pixels and one of the panels
    panel_parts: int = 1
    panels_outer: bool = True  # whether a task keeps a panel and sweeps its pixels, or the reverse
    unroll: int = 1
    prefetch: int = 7  # bits: 1 filters, 2 the output, 4 the image


@dataclass(frozen=True)
class DirectConv:
    conv: Convolution
    config: DirectConfig
    micro_kernel: MicroKernel = FMA

    @cached_property
    def padding(self) -> Padding | None:
        conv, (top, left, _, _) = self.conv, self.conv.window.pads
        inside = top == left == 0 and all(
            surely(a <= b) for a, b in zip(conv.reach, conv.source.shape[2:], strict=True)
        )
        return None if inside else Padding(conv.source, conv.reach, top, left, conv.lanes)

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
    def _strides(self) -> tuple[int, ...]:
        return (self.padding.view if self.padding else self.conv.source).strides

    @property
    def _tap_strides(self) -> tuple[int, int, int]:
        (_, channel, row, column), dilations = self._strides, self.conv.window.dilations
        return channel, row * dilations[0], column * dilations[1]

    @property
    def _tap_order(self) -> list[int]:
        return sorted(range(3), key=lambda axis: magnitude(self._tap_strides[axis]), reverse=True)

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        if operand != 1:
            return constant
        filters = constant.transpose(*(axis + 1 for axis in self._tap_order), 0).reshape(-1, len(constant))
        packed = np.empty(self.conv.groups * len(filters) * self.conv.padded_filters, self.micro_kernel.right)
        start = 0
        for group in np.split(filters, self.conv.groups, axis=1):
            for panel in pack_panels(group, self.config.q, self.conv.lanes):
                packed[start : start + panel.size].reshape(panel.shape)[...] = panel
                start += panel.size
        return packed

    def stages(self) -> list[Stage]:
        tasks = self.config.pixel_parts * self.conv.groups * self.config.panel_parts
        operands = self.conv.operand_types
        product = Stage(lambda: define(operands, self._task, self.conv.source.dtype), tasks)
        return [self.padding.stage(operands), product] if self.padding else [product]

    @property
    def _tails(self) -> Sequence[int]:
        """Where few pixels meet many filters, each short last tile reads them only once."""
        heavy = self.taps.size * self.conv.group_filters >= _MANY_FILTERS * max(typical(self.pixels.size), 64)
        return range(1, min(self.config.rows, 9)) if heavy and len(self.pixels.extents) == 1 else ()

    def _task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        conv, config = self.conv, self.config
        pixel_part, rest = divide(task, conv.groups * config.panel_parts)
        group, panel_part = divide(rest, config.panel_parts) if conv.groups > 1 else (0, rest)
        blocks = share(-(-self.pixels.size // config.rows), config.pixel_parts, pixel_part)
        panels = share(-(-conv.group_filters // config.q), config.panel_parts, panel_part)
        writer = _TileWriter(
            self,
            nest,
            temporary if self.padding else operands[0],
            operands,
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
class _TileWriter:
    kernel: DirectConv
    nest: Nest
    image: tirx.Buffer
    operands: Sequence[tirx.Buffer]
    group: Index
    first_block: Index
    first_panel: Index

    def tile(self, first: Index, rows: int, panel: Index, width: int) -> None:
        kernel, nest, conv, config = self.kernel, self.nest, self.kernel.conv, self.kernel.config
        lanes, taps = conv.lanes, kernel.taps
        vectors = -(-width // lanes)
        offsets = kernel.pixels.block_offsets(nest, first, config.rows, rows)
        channel = nest.let(self.group * conv.group_filters + panel * config.q)
        filters = nest.let((self.group * conv.padded_filters + panel * config.q) * taps.size)
        output = Output(nest, conv.epilogue, self.operands[2:], lanes)
        if config.prefetch & 2:
            for _, *positions in offsets:
                output.prefetch(positions, channel, width)
        streams = self._next_filters(divide(first, config.rows)[0], filters) if config.prefetch & 1 else []
        streams += self._next_pixels(panel, offsets[0][0]) if config.prefetch & 4 else []
        tile = Accumulators(nest, kernel.micro_kernel, rows, vectors, lanes)
        with ExitStack() as loops:
            tap, step = self.group * (conv.group_channels * kernel._strides[1]), 0
            for extent, (stride,) in zip(taps.extents[:-1], taps.strides, strict=False):
                i = loops.enter_context(nest.loop(extent))
                tap, step = tap + i * stride, step * extent + i
            depth, (stride,) = taps.extents[-1], taps.strides[-1]
            step = nest.let(step * depth)
            starts = [nest.let(offset[0] + tap) for offset in offsets]
            weights = nest.let(filters + step * (vectors * lanes))
            tile.add_products(
                depth,
                lambda row, k: nest.load(self.image, starts[row] + k * stride),
                lambda k, column: nest.load(
                    self.operands[1], weights + (k * vectors + column) * lanes, lanes
                ),
                # If a short loop is unrolled, LLVM keeps the pixels that windows share in registers.
                1 if depth < 8 else config.unroll,
                [stream.after(step) for stream in streams],
            )
        for row, (_, *positions) in enumerate(offsets):
            for column in range(vectors):
                output.store(tile[row, column], positions, channel + column * lanes, width - column * lanes)

    def _next_filters(self, block: Index, filters: Index) -> list[Stream]:
        """A panel's blocks of pixels share out the fetching of the next panel."""
        kernel, config = self.kernel, self.kernel.config
        blocks = max(typical(-(-kernel.pixels.size // config.rows) // config.pixel_parts), 1)
        if not config.panels_outer or blocks == 1 or kernel.conv.padded_filters <= config.q:
            return []  # one plain sequential read, which the hardware prefetches best
        rate = -(-config.q // blocks)
        start = filters + (config.q + (block - self.first_block) * rate) * kernel.taps.size
        return [Stream(self.operands[1], self.nest.let(start), rate)]

    def _next_pixels(self, panel: Index, pixel: Index) -> list[Stream]:
        """A block's panels share out the fetching of the next block, if that is one piece of memory."""
        kernel, config, depth = self.kernel, self.kernel.config, self.kernel.taps.size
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
        start = pixel + span + (0 if config.panels_outer else (panel - self.first_panel) * (rate * depth))
        return [Stream(self.image, self.nest.let(start), rate)] if rate <= 2 * config.rows else []
