"""Makes a Winograd kernel gather each channel's mean and dispersion as its output transform stores values.

A lane holds one output channel there, so nothing crosses lanes. `normalise` finishes the work.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from tvm import tirx

from slicewright.schedules.cpu.loops import LINE, LINE_BYTES, Index, Nest, Value, divide, fma, splat
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.cpu.winograd.channel_local import LocalConv
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.targets.micro_kernels import element_bytes

REGISTERS = 4  # that gathering the moments adds to the output transform's g


class _MomentsOutput(Output):
    """Sums a tile's distances from its first value, whose squares a large mean cannot swamp."""

    temporary: tirx.Buffer

    def start(self) -> None:
        self._count = self._nest.register(splat(0.0, 1))
        self._first, self._sum, self._squares = (self._nest.register(splat(0.0, self._lanes)) for _ in "123")
        self._may_be_first = True  # only the first store in the code is ever the first to run

    def store_within(self, value: Value, offset: Index, channel: Index, channels: int) -> None:
        value = self._nest.let(value)
        super().store_within(value, offset, channel, channels)
        if self._may_be_first:
            with self._nest.when(self._count.get() < 1):
                self._first.set(value)
        self._may_be_first, distance = False, self._nest.let(value - self._first.get())
        self._count.set(self._count.get() + 1)
        self._sum.set(self._sum.get() + distance)
        self._squares.set(fma(distance, distance, self._squares.get()))

    def save(self, at: Index) -> None:
        """The tile's mean, and the sum of its squared distances from that."""
        drift = self._nest.let(self._sum.get() * splat(1 / self._count.get(), self._lanes))
        self._nest.store(self.temporary, at, self._first.get() + drift)
        self._nest.store(self.temporary, at + self._lanes, self._squares.get() - drift * self._sum.get())


@dataclass(frozen=True, kw_only=True)
class MeasuredConv(WinogradConv):
    """Leaves moments in the temporary from `moments_at` on, as [vector of channels][tile][2][lane].

    A `centred` kernel subtracts the middle pixel from its input, so each channel of its output lacks a
    constant. A Winograd tile's rounding error is a share of its values' size, which is then their spread.
    """

    each_image: bool  # whether each image has moments, and a middle pixel, of its own
    centred: bool

    @property
    def in_place(self) -> bool:
        return False  # centring needs the zero padding, which only the copy holds

    @property
    def moments_at(self) -> int:
        return -(-super().temporary // LINE_BYTES) * LINE

    @property
    def temporary(self) -> int:
        return element_bytes("float32") * (self.moments_at + 2 * self.tiles * self.conv.padded_filters)

    @property
    def middle(self) -> int:
        """The offset of that pixel in an image."""
        (_, _, height, width), strides = self.conv.source.shape, self.conv.source.strides
        return height // 2 * strides[2] + width // 2 * strides[3]

    def _pixel(self, nest: Nest, source: tirx.Buffer, at: Index, vector: Index) -> Value:
        value, view = super()._pixel(nest, source, at, vector), self.conv.source
        if not self.centred:
            return value
        image = divide(at, view.strides[0])[0] if self.each_image and view.shape[0] > 1 else 0
        middle = image * view.strides[0] + self.middle + vector * self.conv.lanes
        return value - super()._pixel(nest, source, middle, vector)

    def _output(self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer) -> Output:
        output = _MomentsOutput(nest, self.conv.epilogue, operands[2:], self.conv.lanes)
        output.temporary = temporary
        return output

    def _transform_output(
        self,
        nest: Nest,
        products: tirx.Buffer,
        at: Index,
        output: Output,
        corner: Sequence[Index],
        channel: Index,
    ) -> None:
        assert isinstance(output, _MomentsOutput)
        output.start()
        super()._transform_output(nest, products, at, output, corner, channel)
        (image, y, x), (down, across) = corner, self.definition.steps
        tile = self.definition.number(image, divide(y, down)[0], divide(x, across)[0])
        output.save(nest.let(self.moments_at + 2 * (channel * self.tiles + tile * self.conv.lanes)))


@dataclass(frozen=True, kw_only=True)
class MeasuredLocalConv(MeasuredConv, LocalConv):
    pass


def measured(kernel: WinogradConv, each_image: bool) -> MeasuredConv:
    """`kernel` with moments, for a reader that normalises its output and so cannot tell a constant in it."""
    conv, source = kernel.conv, kernel.conv.source
    inside = all(reach <= extent for reach, extent in zip(conv.reach, source.shape[2:], strict=True))
    apart = source.shape[0] == 1 or source.strides[0] >= replace(source, shape=(1, *source.shape[1:])).span
    # Centring shifts the output by a constant only if there is no zero padding and no epilogue. With padding
    # it matters less: a large mean then makes the border's outputs differ, so the spread is large too.
    centred = inside and apart and max(conv.window.pads[:2]) <= 0 and not conv.epilogue.operations
    kind = MeasuredLocalConv if isinstance(kernel, LocalConv) else MeasuredConv
    given = {field.name: getattr(kernel, field.name) for field in fields(kernel)}
    return kind(**given, each_image=each_image, centred=centred)
