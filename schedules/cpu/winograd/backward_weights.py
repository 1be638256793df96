"""Winograd's backward-weights pass on a CPU: the input correlated with the output gradient, both in tiles.

Each point of a tile has its own product, of channels by filters, summed over all tiles. The sums are
transformed back once. In the broadcast mapping a lane holds an output channel, and an element of the input is
broadcast. In the channel-local mapping a lane holds an input channel with its filters' gradients.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import LINE, Index, Nest, Value, define, divide, index, minimum, share
from slicewright.schedules.cpu.product import Accumulators
from slicewright.schedules.cpu.shuffles import transpose
from slicewright.schedules.cpu.winograd.tiles import Patch, multiply, transform_columns
from slicewright.schedules.cpu.winograd.weights_layout import WeightsLayout
from slicewright.targets.micro_kernels import FMA, element_bytes

_FLOATS_A_TASK = 1 << 16


@dataclass(frozen=True)
class WeightsGradient(WeightsLayout):
    """Operands: the input and the output gradient, channels last, and the dense result (K, C, R, S)."""

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def stages(self) -> list[Stage]:
        config, operands = self.config, ["float32"] * 3
        scratch = self._sums_floats + (not config.staged) * sum(self.block) * self._held_tiles * self.pitch
        tasks = config.tile_parts * config.row_parts * config.panel_parts
        return [
            *[Stage(lambda: define(operands, self._staging_task), self._staging_tasks)] * config.staged,
            Stage(lambda: define(operands, self._task), tasks, element_bytes(FMA.sums) * scratch),
            *[Stage(lambda: define(operands, self._adding_task), self._adding_tasks)]
            * (config.tile_parts > 1),
        ]

    @property
    def _staging_tasks(self) -> int:
        return min(self.tiles, max(8, self._staged_floats // _FLOATS_A_TASK))

    @property
    def _adding_tasks(self) -> int:
        return -(-self.elements // _FLOATS_A_TASK)

    def _staging_task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        tiles = share(self.tiles, self._staging_tasks, task)
        for side, before in zip(self.sides, (0, self.sides[0].lines * LINE), strict=True):
            address = self._addressing(tiles[0] * self.pitch, before)
            side.transform(nest, operands, tiles, (0, side.channels), self.lanes, temporary, address)

    def _addressing(self, start: Index, before: int) -> Callable[[Index, Index], Index]:
        return lambda tile, channel: start + tile * self.pitch + self._channel_at(channel + before)

    def _task(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        temporary: tirx.Buffer,
        scratch: tirx.Buffer,
        task: Value,
    ) -> None:
        config, left = self.config, self.sides[0]
        rest, panel_part = divide(task, config.panel_parts)
        tile_part, row_part = divide(rest, config.row_parts)
        lines = tuple(map(nest.let, share(left.lines, config.row_parts, row_part)))
        panels = tuple(map(nest.let, share(self.panels, config.panel_parts, panel_part)))
        ranges = [
            (nest.let(first * unit), nest.let(minimum(last * unit, side.channels)))
            for (first, last), unit, side in zip((lines, panels), (LINE, config.q), self.sides, strict=True)
        ]
        chunks = self.chunks // config.tile_parts
        with nest.loop(chunks) as chunk:
            tiles = tuple(map(nest.let, share(self.tiles, self.chunks, tile_part * chunks + chunk)))
            if config.staged:
                buffer, start = temporary, tiles[0] * self.pitch
                firsts = ranges[0][0], ranges[1][0] + left.lines * LINE
            else:
                buffer, start, firsts = scratch, self._sums_floats, (0, self.block[0] * LINE)
                for side, channels, before in zip(self.sides, ranges, firsts, strict=True):
                    address = self._addressing(start, before)
                    side.transform(nest, operands, tiles, channels, self.lanes, scratch, address)
            count, adds = nest.let(tiles[1] - tiles[0]), chunk > 0
            with nest.loop(config.height * config.t) as point:
                at = nest.let(start + point * LINE)
                self._multiply(nest, buffer, at, firsts, count, lines, panels, scratch, point, adds)
        if config.tile_parts == 1:
            self._transform_sums(nest, scratch, ranges, operands[2], 0)
        else:
            self._transform_sums(
                nest, scratch, ranges, temporary, self._staged_floats + tile_part * self.elements
            )

    def _multiply(
        self,
        nest: Nest,
        tiles: tirx.Buffer,
        start: Index,
        firsts: Sequence[Index],
        count: Index,
        lines: Sequence[Index],
        panels: Sequence[Index],
        sums: tirx.Buffer,
        point: Index,
        adds: Value | bool,
    ) -> None:
        """One point of `count` tiles, from `start`. The task's channels lie from `firsts` on in `tiles`."""
        config, lanes, (left, right) = self.config, self.lanes, self.sides
        blocks = -(-min(LINE, left.channels) // config.rows)
        # The register tiles share out the fetching of the next point, a line of channels at a time.
        fetches = -(-sum(self.block) // (self.block[0] * blocks * -(-self.panels // config.panel_parts)))

        def multiply_tile(panel: Index, width: int, line: Index, block: Index, rows: int) -> None:
            row = nest.let((line - lines[0]) * LINE + block * config.rows)
            columns = [nest.let((panel - panels[0]) * config.q + j) for j in range(0, width, lanes)]
            scalars = nest.let(start + self._channel_at(firsts[0] + row))
            vectors = [nest.let(start + self._channel_at(firsts[1] + column)) for column in columns]
            targets = [nest.let(self._sum_at(row, column) + point * LINE) for column in columns]
            number = ((panel - panels[0]) * (lines[1] - lines[0]) + (line - lines[0])) * blocks + block
            ahead = []
            for i in range(fetches):
                n = nest.let(index(minimum(number * fetches + i, sum(self.block) - 1)))
                first = tirx.Select(
                    n < self.block[0], index(firsts[0]), index(firsts[1] - self.block[0] * LINE)
                )
                ahead.append(nest.let(start + LINE + self._channel_at(first + n * LINE)))
            cells = [(i, j, targets[j] + self._sum_at(i, 0)) for i, j in np.ndindex(rows, len(columns))]
            for _, _, at in cells:
                nest.prefetch(sums, at, 2)
            product = Accumulators(nest, FMA, rows, len(columns), lanes)
            with nest.loop(count + nest.zero) as tile:  # `zero` prevents unrolling, which would spill
                step = nest.let(tile * self.pitch)
                for at in ahead:
                    nest.prefetch(tiles, at + step, 2)
                product.add_products(
                    1,
                    lambda i, _: nest.load(tiles, scalars + step + i),
                    lambda _, j: nest.load(tiles, vectors[j] + step, lanes),
                    1,
                )
            with nest.when(adds):
                for i, j, at in cells:
                    nest.store(sums, at, nest.load(sums, at, lanes) + product[i, j])
            with nest.when(True if isinstance(adds, bool) else tirx.Not(adds)):
                for i, j, at in cells:
                    nest.store(sums, at, product[i, j])

        def multiply_panel(panel: Index, width: int) -> None:
            def multiply_line(line: Index, channels: int) -> None:
                nest.blocks(
                    channels,
                    config.rows,
                    0,
                    -(-channels // config.rows),
                    lambda block, rows: multiply_tile(panel, width, line, block, rows),
                )

            nest.blocks(left.channels, LINE, lines[0], lines[1], multiply_line)

        nest.blocks(-(-right.channels // lanes) * lanes, config.q, panels[0], panels[1], multiply_panel)

    def _transform_sums(
        self,
        nest: Nest,
        sums: tirx.Buffer,
        ranges: Sequence[tuple[Index, Index]],
        target: tirx.Buffer,
        start: Index,
    ) -> None:
        """Each vector of sums becomes a filter for each lane."""
        config, lanes = self.config, self.lanes
        vertical, horizontal = self.definition.matrices("output")
        taps, ((top, bottom), (first, last)) = self.size[0] * self.size[1], ranges
        strides = self.source.shape[1] * taps, taps
        row_stride, lane_stride = strides if config.local else strides[::-1]

        def transform_vector(row: Index, vector: Index, count: int) -> None:
            at = nest.let(self._sum_at(row, vector * lanes - first))
            patch = Patch(nest, self.size[0], config.t, lanes)
            transform_columns(
                nest,
                vertical,
                config.t,
                lambda i, j: nest.load(sums, at + (j + i * config.t) * LINE, lanes),
                lambda i, j, value: patch.__setitem__((i, j), value),
            )
            values = [
                value
                for i in range(self.size[0])
                for value in multiply(nest, horizontal, [patch[i, j] for j in range(config.t)])
            ]
            corner = nest.let(start + (top + row) * row_stride + vector * (lanes * lane_stride))
            for tap in range(0, taps, lanes):
                for lane, filter in enumerate(transpose(nest, values[tap : tap + lanes], lanes)[:count]):
                    nest.store(target, corner + (lane * lane_stride + tap), filter, min(lanes, taps - tap))

        with nest.loop(bottom - top) as row:
            vectors = divide(first, lanes)[0], divide(last + (lanes - 1), lanes)[0]
            nest.blocks(
                self.sides[1].channels, lanes, *vectors, lambda at, count: transform_vector(row, at, count)
            )

    def _adding_task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        lanes = self.lanes

        def add(vector: Index, count: int) -> None:
            at = nest.let(self._staged_floats + vector * lanes)
            total = nest.register(nest.load(temporary, at, lanes))
            with nest.loop(self.config.tile_parts - 1) as part:
                total.set(total.get() + nest.load(temporary, at + (part + 1) * self.elements, lanes))
            nest.store(operands[2], vector * lanes, total.get(), count)

        nest.blocks(self.elements, lanes, *share(-(-self.elements // lanes), self._adding_tasks, task), add)
