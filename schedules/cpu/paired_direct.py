"""The direct kernel with a paired product. A task scales a copy of its pixels, in the scratch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slicewright.schedules.cpu.direct import DirectConv, TileWriter
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import LINE, Index, index
from slicewright.schedules.cpu.paired_product import HEADER, TRAILER, PairedRows, scaled_filters
from slicewright.schedules.cpu.product import Accumulators, Stream, pack_panels
from slicewright.schedules.cpu.shuffles import load_first
from slicewright.targets.micro_kernels import LANE_BYTES


@dataclass(frozen=True)
class PairedConv(DirectConv):
    """For one group. The last axis of the taps has unit stride, and is filled with zeros to whole lines."""

    most_blocks: int = 0  # of pixels in a task, if the number of tasks is open

    @property
    def run_steps(self) -> int:
        return -(-self.taps.extents[-1] // LINE) * LINE

    @property
    def header(self) -> int:
        return HEADER

    @property
    def held(self) -> int:
        """The pixels that a task keeps in its scratch."""
        config = self.config
        if not config.panels_outer or self.conv.group_filters <= config.q * config.panel_parts:
            return config.rows
        return config.rows * (self.most_blocks or -(-self.pixels.size // (config.rows * config.pixel_parts)))

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        """The channels' factors follow the last panel."""
        if operand != 1:
            return constant
        run, count = self.taps.extents[-1], len(constant)
        runs = np.pad(self.matrix(constant).reshape(-1, run, count), [(0, 0), (0, -run % LINE), (0, 0)])
        filters, factors = scaled_filters(runs.reshape(-1, count))
        return np.concatenate([*pack_panels(filters, self.config.q, self.conv.lanes), factors], axis=None)

    def stages(self) -> list[Stage]:
        *before, product = super().stages()
        return [*before, replace(product, scratch=LANE_BYTES * self.held * (self.steps + TRAILER))]

    @property
    def _writer(self) -> type[TileWriter]:
        return _PairedWriter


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
        kernel, nest, taps, weights = self.kernel, self.nest, self.kernel.taps, self.operands[1]
        slot = first - self.first_block * kernel.config.rows if kernel.held > kernel.config.rows else 0
        start = nest.let(slot * (kernel.steps + TRAILER))  # a short last tile may have a single pixel
        rows = PairedRows(nest, self.scratch, start, len(pixels), len(pixels), kernel.steps // LINE)
        factors, lines = kernel.conv.padded_filters * kernel.column, kernel.run_steps // LINE

        def sweep(store_line: Callable[..., None]) -> None:
            def copy(part: Index, count: int) -> None:
                at = nest.let(tap + part * LINE)
                line = nest.let(run * lines + part)
                store_line(line, lambda row: load_first(nest, self.image, pixels[row] + at, count, LINE))

            with nest.loop(math.prod(taps.extents[:-1])) as run:
                tap = taps.offsets(nest, run * taps.extents[-1])[0]
                nest.blocks(taps.extents[-1], LINE, nest.zero, lines, copy)

        with nest.when(index(panel) <= index(self.first_panel)):
            rows.fill(lambda line: nest.load(weights, factors + line * LINE, LINE), sweep)
        return rows.multiply(weights, filters, vectors, kernel.conv.lanes, streams)
