"""The (t, q) search for GPUs: the least time f among the candidates whose registers g fit a thread.

f and g count what `winograd` and `product` write. No TVM is imported here.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.gpu.tiling import Size, Tiling, streaming_seconds, tilings
from slicewright.schedules.winograd.sums import shared_sums
from slicewright.schedules.winograd.transforms import ERROR_LIMIT, Transform, estimated_error, transform
from slicewright.schedules.workloads import Conv

LARGEST_TILE = 8
_ADDRESSES = 14  # registers of a transform for pointers, coordinates and a load's or a store's address


@dataclass(frozen=True)
class Tiles:
    """A convolution's input cut into tiles of t x t."""

    conv: Conv
    t: int

    @cached_property
    def transforms(self) -> tuple[Transform, Transform]:
        """Vertical, then horizontal."""
        return transform(self.t, self.conv.window.size[0]), transform(self.t, self.conv.window.size[1])

    @property
    def outputs(self) -> tuple[int, int]:
        """Of one tile."""
        return self.t - self.conv.window.size[0] + 1, self.t - self.conv.window.size[1] + 1

    @property
    def grid(self) -> tuple[int, int, int]:
        images, _, height, width = self.conv.output
        return images, math.ceil(height / self.outputs[0]), math.ceil(width / self.outputs[1])

    @cached_property
    def size(self) -> Size:
        channels = self.conv.input[1]
        return Size(self.t**2, math.prod(self.grid), self.conv.output[1], channels, scalar=channels % 4 != 0)

    @property
    def registers(self) -> int:
        """Of a transform: the tile and any residual, all in flight together, and a line of sums."""
        residuals = self.conv.epilogue.operands.count("full") * self.outputs[0] * self.outputs[1]
        return self.t**2 + residuals + self.t + _ADDRESSES

    def transform_seconds(self, q: int, spec: GpuSpec) -> float:
        t, size, (vertical, horizontal), (tall, wide) = self.t, self.size, self.transforms, self.outputs
        sums_in = t * (shared_sums(vertical.input).operations + shared_sums(horizontal.input).operations)
        sums_out = (
            t * shared_sums(vertical.output).operations + tall * shared_sums(horizontal.output).operations
        )
        # Besides the sums: 40 instructions to find the tile, and two or three for each load and store.
        inward = 40 + sums_in + 5 * t * t
        outward = 40 + sums_out + 2 * t * t + (3 + len(self.conv.epilogue.operations)) * tall * wide
        streams = 1 + self.conv.epilogue.operands.count("full")
        return streaming_seconds(
            spec, size.rows * size.depth, q, self.registers, inward, 8 * t * t
        ) + streaming_seconds(
            spec, size.rows * size.columns, q, self.registers, outward, 4 * (t * t + streams * tall * wide)
        )


@dataclass(frozen=True)
class Candidate:
    t: int
    q: int
    tiling: Tiling
    f: float  # estimated seconds of the three launches
    g: int  # registers of a thread, in the stage that needs most
    capacity: int
    error: float  # estimated, as a share of the output's peak
    eligible: bool  # false if it is too inaccurate, or larger than was asked for

    @property
    def fits(self) -> bool:
        return self.g <= self.capacity


def applies(conv: Conv) -> bool:
    window = conv.window
    plain = window.strides == window.dilations == (1, 1) and conv.groups == 1
    return plain and min(window.size) > 1 and max(window.size) < LARGEST_TILE


def candidates(conv: Conv, spec: GpuSpec, largest_tile: int = LARGEST_TILE) -> list[Candidate]:
    """Every t, with every q, with every tiling of the product that fits shared memory."""
    found = []
    for t in range(max(conv.window.size) + 1, LARGEST_TILE + 1):
        tiles = Tiles(conv, t)
        error = estimated_error(*tiles.transforms)
        eligible = error <= ERROR_LIMIT and t <= largest_tile
        for q in spec.block_sizes():
            transforms = tiles.transform_seconds(q, spec)
            for tiling in tilings(tiles.size, spec, q):
                f = transforms + tiling.seconds(tiles.size, spec)
                g = max(tiles.registers, tiling.registers(tiles.size))
                found.append(Candidate(t, q, tiling, f, g, spec.capacity(q), error, eligible))
    return found


def search(conv: Conv, spec: GpuSpec, largest_tile: int = LARGEST_TILE) -> Candidate | None:
    """The winner, or None if nothing fits the registers and the accuracy limit."""
    allowed = [found for found in candidates(conv, spec, largest_tile) if found.eligible and found.fits]
    return min(allowed, key=lambda found: found.f, default=None)
