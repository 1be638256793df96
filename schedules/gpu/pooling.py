"""Max and mean pooling. A large window, as in global pooling, is shared by a team of threads."""

import math
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.gpu.access import Cell, Result, in_quads, laid_out
from slicewright.schedules.gpu.block import Block, Index, Value, as_index, both, number, pick
from slicewright.schedules.gpu.convolution import inside
from slicewright.schedules.gpu.kernel import Stage
from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.gpu.teams import Team, Teams
from slicewright.schedules.workloads import Pool, View


def larger(a: Value, b: Value) -> Value:
    """NaN if either is."""
    return pick(tirx.any(b > a, tirx.isnan(b)), b, a)


@dataclass(frozen=True)
class PoolKernel:
    pool: Pool
    input: View
    result: Result
    spec: GpuSpec
    temporaries: tuple[int, ...] = ()

    @property
    def lanes(self) -> int:
        return 4 if in_quads(self.input, 1) and self.result.in_quads else 1

    @property
    def teams(self) -> Teams:
        count = math.prod(self.pool.output) // self.lanes
        return Teams.choose(count, math.prod(self.pool.window.size), False, self.spec, self.lanes)

    def stages(self) -> list[Stage]:
        return [Stage("pool", self.teams.blocks, self.teams.threads, self._write)]

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return laid_out(constant, self.input)

    def _combine(self, totals: list[Value], values: list[Value]) -> list[Value]:
        pairs = zip(totals, values, strict=True)
        if self.pool.mode == "max":
            return [larger(total, value) for total, value in pairs]
        return [total + value for total, value in pairs]

    def _write(self, block: Block) -> None:
        window, strides, buffer = self.pool.window, self.input.strides, block.buffer(0, self.input.dtype)
        images, channels, *grid = self.pool.output
        team = Team(block, self.teams)
        position, channel = block.unravel(team.item, (images * math.prod(grid), channels // self.lanes))
        image, *cell = block.unravel(position, (images, *grid))
        corner = [block.let(cell[axis] * window.strides[axis] - window.pads[axis]) for axis in (0, 1)]
        channel = block.let(channel * self.lanes)
        neutral = number(-math.inf if self.pool.mode == "max" else 0)

        def read(term: Index) -> list[Value]:
            tap = block.unravel(term, window.size)
            y, x = (block.let(corner[axis] + tap[axis] * window.dilations[axis]) for axis in (0, 1))
            valid = both(inside(self.input, window, grid, 0, y), inside(self.input, window, grid, 1, x))
            offset = image * strides[0] + channel * strides[1] + y * strides[2] + x * strides[3]
            # The loads are predicated, not branched around, so that those of a window are in flight together.
            values = block.read_lanes(buffer, offset, self.lanes, valid)
            return [block.let(pick(valid, value, neutral)) for value in values]

        results = team.reduce([neutral] * self.lanes, read, self._combine)
        with block.when(team.leads):
            if self.pool.mode != "max":
                count = self._counted(block, 0, corner[0]) * self._counted(block, 1, corner[1])
                divisor = block.let(tirx.Cast("float32", tirx.max(count, 1)))
                results = [value / divisor for value in results]
            self.result.store(block, [Cell(position, channel, results)])

    def _counted(self, block: Block, axis: int, corner: Index) -> Index:
        """The taps along `axis` that a mean divides by."""
        window, low, high = self.pool.window, 0, self.pool.input[2 + axis]
        if self.pool.mode == "padded_mean":
            low, high = -window.pads[axis], high + window.pads[2 + axis]
        step = window.dilations[axis]
        first = tirx.truncdiv(tirx.max(low - corner, 0) + step - 1, step)
        end = tirx.min(
            tirx.truncdiv(tirx.max(as_index(high - corner), 0) + step - 1, step), as_index(window.size[axis])
        )
        return block.let(tirx.max(end - first, 0))
