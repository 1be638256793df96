"""How the forward pass is cut into tiles and tasks, and where its values lie."""

from dataclasses import dataclass, field
from functools import cached_property

from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.loops import (
    LINE,
    Index,
    Nest,
    divide,
    unravel,
)
from slicewright.schedules.cpu.paired_product import HEADER, TRAILER
from slicewright.schedules.cpu.winograd.phases import Phases
from slicewright.schedules.winograd.definition import Winograd
from slicewright.targets.micro_kernels import FMA, LANE_BYTES, MicroKernel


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
    chunk: int = 0  # channels that all of a task's tiles take before any takes more; 0 is all
    # Whether a task takes one point of its tiles through all the panels, which must be whole. Each of the two
    # transforms then has a stage of its own.
    by_points: bool = False
    # Whether the products are paired. That takes whole lines of channels, no phases, chunks or `panel_parts`.
    paired: bool = False


@dataclass(frozen=True)
class ForwardLayout:
    """For one group, stride 1 and a channels-last image.

    With `pooled`, the output's view has the convolution's shape but the strides of its 2x2 maximum, which is
    what is stored. Tiles must then have an even number of outputs each way.
    """

    conv: Convolution
    config: WinogradConfig
    pooled: bool = False
    phases: Phases | None = None  # finds the image of `conv` in the operand
    micro_kernel: MicroKernel = FMA  # multiplies the transformed tiles and filters
    most_blocks: int = field(default=0, kw_only=True)  # in a part, if the number of parts is open

    @cached_property
    def definition(self) -> Winograd:
        conv, tile = self.conv, (self.config.height, self.config.t)
        size, pads, dilations = conv.window.size, conv.window.pads[:2], conv.window.dilations
        return Winograd(conv.output.shape, size, pads, tile, self.micro_kernel, dilations=dilations)

    @property
    def tiles(self) -> int:
        return self.definition.tiles

    @property
    def blocks(self) -> int:
        """Register tiles."""
        return -(-self.tiles // self.config.rows)

    @property
    def points(self) -> int:
        return self.definition.points

    @property
    def staged(self) -> bool:
        return self.config.panel_parts > 1 or self.config.by_points

    @property
    def depth(self) -> int:
        """The micro-kernel's steps. Each takes a 32-bit word of a tile: a float, or two integers."""
        return -(-self.conv.group_channels // self.micro_kernel.depth)

    @property
    def channel_vectors(self) -> int:
        return -(-self.depth // self.conv.lanes)

    @property
    def in_place(self) -> bool:
        """Whether `phases` are read where they lie, and not from a copy in the temporary."""
        return self.phases is not None and self.phases.fill_vectors

    def point_channels(self, point: Index) -> tuple[Index, Index]:
        """The micro-kernel's steps of all the points before `point`, and its own."""
        if self.phases and self.in_place:
            return self.phases.point_channels(self.definition.tile, point)
        steps = self.depth + HEADER * self.config.paired
        return point * steps, steps

    @property
    def total_depth(self) -> int:
        """The micro-kernel's steps of all points."""
        return sum(self.point_channels(self.points - 1))

    @property
    def block_floats(self) -> int:
        """Transformed tiles lie as [point][block][vector of channels][row][lane], in the product's order."""
        return self.channel_vectors * self.config.rows * self.conv.lanes + TRAILER * self.config.paired

    @property
    def part_blocks(self) -> int:
        return self.most_blocks or -(-self.blocks // self.config.tile_parts)

    @property
    def tile_pitch(self) -> int:
        return _odd_lines((self.blocks if self.staged else self.part_blocks) * self.block_floats)

    @property
    def product_pitch(self) -> int:
        """A task's products lie as [point][tile][q]. By points, all lie as [tile][panel][point][q]."""
        config = self.config
        return config.q if config.by_points else _odd_lines(self.part_blocks * config.rows * config.q)

    @property
    def product_row(self) -> int:
        """From one tile's products to the next one's."""
        return _odd_lines(self.points * self.conv.padded_filters) if self.config.by_points else self.config.q

    @property
    def tile_floats(self) -> int:
        """Of the temporary. The products follow, if they are staged too."""
        return self.points * self.tile_pitch if self.staged else 0

    @property
    def staged_floats(self) -> int:
        return self.tile_floats + self.config.by_points * self.blocks * self.config.rows * self.product_row

    @property
    def copied(self) -> bool:
        return self.phases is not None and not self.in_place

    @property
    def origin(self) -> int:
        return self.staged_floats if self.copied else 0

    @property
    def temporary(self) -> int:
        return LANE_BYTES * (self.staged_floats + (self.conv.source.span if self.copied else 0))

    def slot(self, tile: Index) -> Index:
        block, row = divide(tile, self.config.rows)
        return block * self.block_floats + row * self.conv.lanes

    def locate(self, nest: Nest, tile: Index) -> tuple[Index, Index, Index]:
        """The image, row and column of a tile's first output."""
        image, y, x = self.definition.locate(nest.let(tile), unravel)
        return nest.let(image), nest.let(y), nest.let(x)


def _odd_lines(floats: int) -> int:
    """Round up to an odd number of cache lines, so that a tile's points fall in different cache sets."""
    return (-(-floats // LINE) // 2 * 2 + 1) * LINE
