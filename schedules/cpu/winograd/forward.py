"""Winograd's forward pass on a CPU: transform a block of tiles, multiply, and transform back.

This is the broadcast mapping: an element of a tile is broadcast over q output channels, one in each lane.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import (
    Index,
    Nest,
    Value,
    define,
    divide,
    minimum,
    share,
)
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.cpu.paired_product import HEADER, scaled_filters
from slicewright.schedules.cpu.product import pack_panels
from slicewright.schedules.cpu.winograd.forward_input import transform_input
from slicewright.schedules.cpu.winograd.forward_layout import ForwardLayout
from slicewright.schedules.cpu.winograd.forward_output import transform_output
from slicewright.schedules.cpu.winograd.forward_product import multiply_point
from slicewright.schedules.sizes import greatest, least
from slicewright.targets.micro_kernels import LANE_BYTES


@dataclass(frozen=True)
class WinogradConv(ForwardLayout):
    """The stages and their tasks. Subclasses replace how pixels are read, multiplied and stored."""

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        """Filters become [panel][point][channel][q]."""
        if operand != 1:
            return constant
        constant = self.phases.filters(constant) if self.phases else constant
        panels = self._panels(constant)
        if self.config.paired:
            return self._paired(list(panels))
        if self.phases and self.in_place:
            panels = map(partial(self.phases.without_zeros, self.definition.tile), panels)
        return np.concatenate(list(panels), axis=None)

    def _paired(self, panels: list[np.ndarray]) -> np.ndarray:
        """Each point's filters start with a header. The factors [point][channel] follow the last panel."""
        scaled = [np.pad(panel, [(0, 0), (HEADER, 0), (0, 0)]) for panel in panels]
        factors = np.empty(panels[0].shape[:2], np.float32)
        for point in range(self.points):
            filters, factors[point] = scaled_filters(np.hstack([panel[point] for panel in panels]))
            for panel, part in zip(scaled, pack_panels(filters, self.config.q, self.conv.lanes), strict=True):
                panel[point] = part
        panels.clear()
        return np.concatenate([*scaled, factors], axis=None)

    def _panels(self, filters: np.ndarray) -> Iterator[np.ndarray]:
        panels = pack_panels(filters.transpose(2, 3, 1, 0), self.config.q, self.conv.lanes)
        return map(self.definition.constant_filters, panels)

    @property
    def _operand_types(self) -> list[str]:
        return self.conv.operand_types

    def stages(self) -> list[Stage]:
        config, words = self.config, self.micro_kernel.sums
        function = partial(define, self._operand_types, temporary=words, scratch=words)
        scratch = self.points * (self.product_pitch + (0 if self.staged else self.tile_pitch)) * LANE_BYTES
        main = Stage(partial(function, self._task), config.tile_parts * config.panel_parts, scratch)
        stages = [self.phases.stage(self.origin)] if self.phases and self.copied else []
        if self.staged:
            stages.append(Stage(partial(function, self._input_task), self._input_tasks))
        if config.by_points:
            products = Stage(partial(function, self._point_task), self.points * config.tile_parts)
            return [*stages, products, Stage(partial(function, self._output_task), self._input_tasks)]
        return [*stages, main]

    @property
    def _input_tasks(self) -> int:
        return least(self.tiles, greatest(8, self.tile_floats // 2**16))

    def _input_task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        first, last = share(self.tiles, self._input_tasks, task)
        with nest.loop(last - first) as i:
            tile = nest.let(first + i)
            self._transform_input(nest, operands, temporary, tile, temporary, self.slot(tile))

    def _point_task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        config, panels = self.config, self.conv.padded_filters // self.config.q
        point, tile_part = map(nest.let, divide(task, config.tile_parts))
        first, last = map(nest.let, share(self.blocks, config.tile_parts, tile_part))
        with nest.loop(panels) as panel:
            at = (
                self.tile_floats + first * (config.rows * self.product_row) + panel * (self.points * config.q)
            )
            buffers = temporary, operands[1], nest.shifted(temporary, at)
            multiply_point(
                self, nest, buffers, first * self.block_floats, (first, last), panel, config.q, point
            )

    def _output_task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        q, lanes, output = self.config.q, self.conv.lanes, self._output(nest, operands, temporary)
        first, last = share(self.tiles, self._input_tasks, task)
        with nest.loop(last - first) as i:
            corner = self.locate(nest, first + i)
            with nest.loop(self.conv.padded_filters // q) as panel, nest.loop(q // lanes) as vector:
                at = self.tile_floats + (first + i) * self.product_row + panel * (self.points * q)
                channel = nest.let(panel * q + vector * lanes)
                self._transform_output(
                    nest, temporary, nest.let(at + vector * lanes), output, corner, channel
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
                    operands,
                    temporary,
                    first_tile + i,
                    scratch,
                    start + self.slot(i),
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
                image, y, x = self.locate(nest, first_tile + i)
                with nest.loop(vectors) as vector:
                    channel = nest.let(panel * config.q + vector * conv.lanes)
                    at = nest.let(i * config.q + vector * conv.lanes)
                    self._transform_output(nest, scratch, at, output, (image, y, x), channel)

    def _output(self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer) -> Output:
        return Output(nest, self.conv.epilogue, operands[2:], self.conv.lanes)

    def _pixel(self, nest: Nest, source: tirx.Buffer, at: Index, vector: Index) -> Value:
        """A `vector` of channels that lies `at` an offset of the image."""
        return nest.load(source, at + self.origin, self.conv.lanes)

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
        with nest.loop(self.points) as point:
            multiply_point(self, nest, buffers, start, blocks, panel, width, point)

    def _transform_input(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        temporary: tirx.Buffer,
        tile: Index,
        target: tirx.Buffer,
        slot: Index,
    ) -> None:
        source = temporary if self.copied else operands[0]
        down, across = self.phases.strided.window.strides if self.phases and self.in_place else (1, 1)
        with nest.loop(down) as row, nest.loop(across) as column:
            transform_input(self, nest, source, self._pixel, tile, target, slot, phase=(row, column))

    def _transform_output(
        self,
        nest: Nest,
        products: tirx.Buffer,
        at: Index,
        output: Output,
        corner: Sequence[Index],
        channel: Index,
    ) -> None:
        transform_output(self, nest, products, at, output, corner, channel)
