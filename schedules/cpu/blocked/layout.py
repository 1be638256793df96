"""How a blocked product is cut up, and where its parts lie."""

from dataclasses import dataclass
from functools import cached_property

from slicewright.schedules.cpu.axes import Axes
from slicewright.schedules.cpu.blocked.scheme import FINISHED, PLAIN, STRASSEN, Scheme
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.direct import DirectConfig, DirectConv
from slicewright.schedules.cpu.loops import LINE
from slicewright.schedules.sizes import is_open


@dataclass(frozen=True)
class BlockedConfig:
    rows: int  # pixels in a register tile
    q: int  # output channels in a register tile
    depth: int  # input channels in a pass; a multiple of 16
    pixel_parts: int = 1  # a task takes one part of the pixels and one of the panels
    panel_parts: int = 1
    strassen: bool = False
    unroll: int = 2


@dataclass(frozen=True)
class Layout:
    """A convolution of one group whose channels `config` divides evenly. Each tap of a window brings more.

    A strip is `side` tiles' pixels, and a panel `side` tiles' output channels. A pass takes `depth` channels
    of one product through a task's strips and panels. Offsets into the scratch are in float32 values.
    """

    conv: Convolution
    config: BlockedConfig

    @property
    def scheme(self) -> Scheme:
        return STRASSEN if self.config.strassen else PLAIN

    @cached_property
    def direct(self) -> DirectConv:
        """Its padding, and its order of pixels and of taps, serve here too."""
        return DirectConv(self.conv, DirectConfig(1, self.conv.lanes))

    @property
    def pixels(self) -> Axes:
        """In the image, each full operand and the output."""
        return self.direct.pixels

    @property
    def strip_rows(self) -> int:
        return self.scheme.side * self.config.rows

    @property
    def rows(self) -> int:
        """Of a block."""
        return -(-self.pixels.size // self.scheme.side)

    @property
    def heights(self) -> list[int]:
        """Of the register tiles, rising. The last strip takes the first that holds it."""
        rows, rest = self.config.rows, self.rows % self.config.rows
        return sorted({rows, *(range(1, rows, 3) if is_open(rest) else [rest or rows])})

    @property
    def strips(self) -> int:
        return -(-self.pixels.size // self.strip_rows)

    @property
    def panels(self) -> int:
        """Of a task."""
        return self.conv.group_filters // (self.scheme.side * self.config.q * self.config.panel_parts)

    @property
    def block_depth(self) -> int:
        return self.direct.taps.size // self.scheme.side

    @property
    def chunks(self) -> int:
        """The passes of one product."""
        return self.block_depth // self.config.depth

    @property
    def pass_filters(self) -> int:
        """The packed values that a pass reads."""
        return self.panels * self.config.depth * self.config.q

    @property
    def pitch(self) -> int:
        """Of the rows of a strip's left sum, which starts the scratch. It keeps them in different sets."""
        return self.config.depth + LINE * (self.config.depth % (16 * LINE) == 0)

    @property
    def tile_size(self) -> int:
        return self.config.rows * self.config.q

    @property
    def _most_strips(self) -> int:
        return -(-self.strips // self.config.pixel_parts)

    @property
    def squares(self) -> int:
        """Where each pixel has a vector, whose lanes add up to the sum of its channels' squares."""
        return self.config.rows * self.pitch

    @property
    def sums(self) -> int:
        """Where the places start. Each has a tile for each of a task's strips and panels."""
        return self.squares + self.config.strassen * self._most_strips * self.strip_rows * self.conv.lanes

    @property
    def place_size(self) -> int:
        return self._most_strips * self.panels * self.tile_size

    @property
    def first_place(self) -> int:
        return 0 if self.config.strassen else FINISHED

    @property
    def scratch(self) -> int:
        finished = self.place_size if self.chunks > 1 else self.tile_size
        return self.sums + (FINISHED - self.first_place) * self.place_size + finished
