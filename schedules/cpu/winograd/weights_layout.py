"""How the backward-weights pass is cut into tiles and tasks, and where its values lie."""

from dataclasses import dataclass
from functools import cached_property

from slicewright.schedules.cpu.loops import LINE, Index, divide
from slicewright.schedules.cpu.winograd.tiled_image import TiledImage
from slicewright.schedules.winograd.definition import Winograd
from slicewright.schedules.workloads import View
from slicewright.targets.micro_kernels import element_bytes


@dataclass(frozen=True)
class WeightsConfig:
    t: int
    height: int  # an input tile's
    q: int  # channels across the lanes of a register tile
    rows: int  # channels that are broadcast in a register tile, at most `LINE`
    local: bool = False  # the channel-local mapping
    depth: int = 64  # the most tiles that one product sums in registers
    tile_parts: int = 1  # a task takes a part of the tiles, of the broadcast channels and of the panels
    row_parts: int = 1
    panel_parts: int = 1
    staged: bool = False  # whether all tiles are transformed first, or by each task as it needs them


@dataclass(frozen=True)
class WeightsLayout:
    source: View
    gradient: View
    size: tuple[int, int]
    pad: tuple[int, int]
    lanes: int
    config: WeightsConfig

    @cached_property
    def definition(self) -> Winograd:
        tile = self.config.height, self.config.t
        return Winograd(self.gradient.shape, self.size, self.pad, tile, gradient=True)

    @cached_property
    def sides(self) -> tuple[TiledImage, TiledImage]:
        """The image that is broadcast, and the one that lies across the lanes."""
        source = TiledImage(self.definition, "input", self.source)
        gradient = TiledImage(self.definition, "filter", self.gradient)
        return (gradient, source) if self.config.local else (source, gradient)

    @property
    def tiles(self) -> int:
        return self.definition.tiles

    @property
    def chunks(self) -> int:
        """Runs of at most `depth` tiles, as many in each part."""
        parts = self.config.tile_parts
        return -(-self.tiles // (self.config.depth * parts)) * parts

    @property
    def panels(self) -> int:
        return -(-self.sides[1].channels // self.config.q)

    @property
    def block(self) -> tuple[int, int]:
        """The most lines of broadcast channels in a task, and the most lines of the other channels."""
        config, (left, right) = self.config, self.sides
        width = min(-(-self.panels // config.panel_parts) * config.q, right.channels)
        return -(-left.lines // config.row_parts), -(-width // LINE)

    @property
    def pitch(self) -> int:
        """Tiles lie as [line of channels][tile][point][LINE], and sums as [row][line][point][LINE].

        The transforms so write and read in sequence. The product, which has time to prefetch, does not.
        """
        return (self.definition.points | 1) * LINE

    @property
    def elements(self) -> int:
        return self.source.shape[1] * self.gradient.shape[1] * self.size[0] * self.size[1]

    @property
    def _held_tiles(self) -> int:
        return self.tiles if self.config.staged else -(-self.tiles // self.chunks)

    @property
    def _sums_floats(self) -> int:
        return min(self.block[0] * LINE, self.sides[0].channels) * self.block[1] * self.pitch

    @property
    def _staged_floats(self) -> int:
        return self.config.staged * sum(side.lines for side in self.sides) * self.tiles * self.pitch

    @property
    def temporary(self) -> int:
        """The staged tiles, and then each part's own result if there are several."""
        parts = self.config.tile_parts
        return element_bytes(self.source.dtype) * (self._staged_floats + (parts > 1) * parts * self.elements)

    def _channel_at(self, channel: Index) -> Index:
        line, lane = divide(channel, LINE)
        return line * (self._held_tiles * self.pitch) + lane

    def _sum_at(self, row: Index, column: Index) -> Index:
        line, lane = divide(column, LINE)
        return (row * self.block[1] + line) * self.pitch + lane
