"""Normalisation fused into the output transform.

The thread that holds an output tile takes that tile's mean, and its squared deviations from that mean, from
its registers. A team merges the tiles of each channel, and a last launch rescales the output in place. No
square of a raw value is ever summed, so a large mean cancels nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tvm import tirx

from slicewright.schedules.gpu.access import Cell, Result, memory_order
from slicewright.schedules.gpu.block import Block, Index, Value, as_index, number, pick
from slicewright.schedules.gpu.kernel import Stage
from slicewright.schedules.gpu.teams import Team, Teams
from slicewright.schedules.gpu.winograd.transforms import Images, each
from slicewright.schedules.operators.functions import like
from slicewright.schedules.sizes import typical
from slicewright.schedules.winograd.layer import Normalisation
from slicewright.schedules.workloads import Epilogue, Operation, Shape, TensorType

_BIAS = 2  # its buffer, if there is one
_TEAMS = 8  # in a block, so that their loads fill a 32-byte sector


@dataclass(frozen=True)
class Normalise:
    """It cancels a bias, which therefore only shows in a reported mean."""

    per: Normalisation
    epsilon: float
    reported: bool = False  # the mean and the variance are two more outputs; buffer 1 must hold raw filters
    bias: bool = False


def scale_and_shift(shape: Shape) -> Epilogue:
    made = (TensorType(shape),)
    return Epilogue(("channel", "channel"), (Operation("Mul", (0, 1), made), Operation("Add", (3, 2), made)))


def _added(totals: list[Value], values: list[Value]) -> list[Value]:
    return [totals[0] + values[0]]


@dataclass(frozen=True)
class Moments:
    """Buffer `first` holds each tile's mean and squares, and the next each channel's mean and factor."""

    normalise: Normalise
    images: Images
    result: Result
    first: int
    q: int

    @property
    def _groups(self) -> int:
        return self.result.view.shape[0] if self.normalise.per == "instance" else 1

    @property
    def floats(self) -> tuple[int, int]:
        return 2 * self.images.tiles.count * self.result.channels, 2 * self._groups * self.result.channels

    @property
    def _teams(self) -> Teams:
        images, rows, columns = self.images.tiles.definition.grid
        count, extent = self._groups * self.result.channels, rows * columns * (images // self._groups)
        threads = 1 << (min(self.q, 256).bit_length() - 1)
        size = max(threads // _TEAMS, 1) if typical(count) >= _TEAMS else threads
        return Teams(
            count, extent, min(size, 1 << (max(typical(extent), 1).bit_length() - 1)), threads, adjacent=False
        )

    def store(self, block: Block, tile: Index, channel: Index, cells: Sequence[Cell]) -> None:
        """Store one tile as it is, with its moments."""
        Result(self.result.view, 1, Epilogue(), (), self.result.buffer).store(block, cells)
        total = reduce(tirx.Add, (pick(cell.valid, cell.values[0], number(0)) for cell in cells))
        mean = block.let(total / self._pixels(block, tile))
        deviations = [block.let(pick(cell.valid, cell.values[0] - mean, number(0))) for cell in cells]
        at = block.let(tile * self.result.channels + channel)
        block.write(block.buffer(self.first), at, mean)
        squares = reduce(tirx.Add, (deviation * deviation for deviation in deviations))
        block.write(block.buffer(self.first), at + self.floats[0] // 2, squares)

    def stages(self) -> list[Stage]:
        view, lanes = self.result.view, 4 if self.result.in_quads else 1
        shape = [view.shape[axis] // (lanes if axis == 1 else 1) for axis in memory_order(view)]
        return [
            Stage("winograd_moments", self._teams.blocks, self._teams.threads, self._merge),
            each("winograd_normalise", shape, self.q, self._rescale),
        ]

    def _pixels(self, block: Block, tile: Index) -> Value:
        """The outputs of a tile that lie in the image."""
        tiles, count = self.images.tiles, tirx.const(1, "int32")
        cell = block.unravel(tile, tiles.definition.grid)[1:]
        for at, step, extent in zip(cell, tiles.definition.steps, self.result.view.shape[2:], strict=True):
            count = count * (tirx.min(step, as_index(extent - at * step)) if extent % step != 0 else step)
        return block.let(tirx.Cast("float32", count))

    def _merge(self, block: Block) -> None:
        team, channels, moments = Team(block, self._teams), self.result.channels, block.buffer(self.first)
        group, channel = block.unravel(team.item, (self._groups, channels))
        count = like(number(0), math.prod(self.result.view.shape) // self._teams.count)

        def place(term: Index) -> tuple[Index, Value]:
            tile = block.let(group * self._teams.extent + term)
            return block.let(tile * channels + channel), self._pixels(block, tile)

        def total(term: Index) -> list[Value]:
            at, pixels = place(term)
            return [pixels * block.read(moments, at)]

        mean = block.let(team.reduce([number(0)], total, _added, to_all=True)[0] / count)

        def squares(term: Index) -> list[Value]:
            at, pixels = place(term)
            apart = block.let(block.read(moments, at) - mean)
            return [block.read(moments, at + self.floats[0] // 2) + pixels * apart * apart]

        variance = block.let(team.reduce([number(0)], squares, _added)[0] / count)
        reported = [mean + self._left_out(block, group, channel), variance] if self.normalise.reported else []
        with block.when(team.leads):
            factor = number(1) / tirx.sqrt(variance + number(self.normalise.epsilon))
            block.write(block.buffer(self.first + 1), team.item, mean)
            block.write(block.buffer(self.first + 1), team.item + self._teams.count, factor)
            for position, value in enumerate(reported, self.result.buffer + 1):
                block.write(block.buffer(position), team.item, value)

    def _left_out(self, block: Block, image: Index, output: Index) -> Value:
        """What the bias and the pivots of `Images` would have added to every output of a channel."""
        channels, taps = self.images.tiles.channels, math.prod(self.images.tiles.conv.window.size)

        def read(channel: Index) -> list[Value]:
            start = block.let((output * channels + channel) * taps)
            weight = reduce(tirx.Add, (block.read(block.buffer(1), start + tap) for tap in range(taps)))
            return [weight * self.images.pivot(block, image, channel)]

        (total,) = Team(block, replace(self._teams, extent=channels)).reduce([number(0)], read, _added)
        return total + block.read(block.buffer(_BIAS), output) if self.normalise.bias else total

    def _rescale(self, block: Block, *coordinates: Index) -> None:
        view, lanes, merged = self.result.view, 4 if self.result.in_quads else 1, block.buffer(self.first + 1)
        image, channel, y, x = (coordinates[memory_order(view).index(axis)] for axis in range(4))
        channel = block.let(channel * lanes)
        offset = sum(at * stride for at, stride in zip((image, channel, y, x), view.strides, strict=True))
        at = block.let((image if self._groups != 1 else 0) * self.result.channels + channel)
        operands = zip(
            block.read_lanes(block.buffer(self.result.buffer, view.dtype), offset, lanes),
            block.read_lanes(merged, at, lanes),
            block.read_lanes(merged, at + self._teams.count, lanes),
            strict=True,
        )
        values = [(value - mean) * factor for value, mean, factor in operands]
        self.result.store(block, [Cell((image * view.shape[2] + y) * view.shape[3] + x, channel, values)])
