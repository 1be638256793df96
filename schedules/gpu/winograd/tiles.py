"""What a Winograd kernel is asked for, and how its images are cut into tiles."""

from dataclasses import dataclass
from functools import cached_property

from slicewright.schedules.gpu.tiling import Size
from slicewright.schedules.winograd.definition import Winograd
from slicewright.schedules.workloads import Conv
from slicewright.targets.micro_kernels import FMA, MicroKernel


@dataclass(frozen=True)
class Problem:
    """Backward-data is a `conv` of its own: the output gradient's, with the filters flipped."""

    conv: Conv
    gradient: bool = False  # backward-weights: the result is the gradient of `conv`'s filters
    raw_filters: bool = False  # every run transforms the filters
    normalised: bool = False


@dataclass(frozen=True)
class Local:
    """The channel-local mapping: a block's `q` threads each hold one input channel of the same tile.

    A thread meets `columns` output channels at a time. `splits` blocks share the output channels or, in
    backward-weights, the tiles.
    """

    q: int
    columns: int
    splits: int
    micro_kernel: MicroKernel = FMA

    @property
    def pitch(self) -> int:
        """Floats between lines of products in shared memory. The extra quad avoids bank conflicts."""
        return self.q + 4


@dataclass(frozen=True)
class Tiles:
    """A convolution's input cut into tiles of t x t."""

    problem: Problem
    t: int
    dtype: str = "float32"  # of the transformed input and filters

    @property
    def conv(self) -> Conv:
        return self.problem.conv

    @cached_property
    def definition(self) -> Winograd:
        window, tile = self.conv.window, (self.t, self.t)
        return Winograd(self.conv.output, window.size, window.pads[:2], tile, gradient=self.problem.gradient)

    @property
    def count(self) -> int:
        return self.definition.tiles

    @property
    def points(self) -> int:
        return self.definition.points

    @property
    def channels(self) -> int:
        return self.conv.input[1]

    @property
    def filters(self) -> int:
        return self.conv.output[1]

    @property
    def pitch(self) -> int:
        """The output channels, padded to whole quads."""
        return self.filters + -self.filters % 4

    @cached_property
    def size(self) -> Size:
        """The products, one for each point. Backward-weights sums over tiles, which lie a row apart."""
        if self.problem.gradient:
            return Size(self.points, self.channels, self.filters, self.count, scalar=True)
        half, shape = self.dtype == "float16", (self.points, self.count, self.filters, self.channels)
        octets = half and self.channels % 8 == 0, half and self.filters % 8 == 0
        scalar, constant = self.channels % 4 != 0, not self.problem.raw_filters
        return Size(*shape, scalar=scalar, types=(self.dtype, self.dtype), octets=octets, constant=constant)

    @property
    def elements(self) -> tuple[int, int, int]:
        """Of the transformed input, filters and output, or of their gradients."""
        matrices = self.count * self.channels, self.channels * self.pitch, self.count * self.pitch
        return self.points * matrices[0], self.points * matrices[1], self.points * matrices[2]
