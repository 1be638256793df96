"""The direct convolution on 8-bit operands."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.axes import Axes
from slicewright.schedules.cpu.direct import DirectConv, TileWriter
from slicewright.schedules.cpu.integer import saturation
from slicewright.schedules.cpu.integer.instructions import seen_as
from slicewright.schedules.cpu.integer.output import IntegerOutput
from slicewright.schedules.cpu.loops import Index, Nest, Value, divide, splat
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.cpu.padding import Padding
from slicewright.schedules.cpu.product import Accumulators, Stream, pack_panels
from slicewright.schedules.operators.functions import convert, dtype_of, lanes_of, like
from slicewright.targets.micro_kernels import LANE_BYTES, element_bytes

ZERO_POINT = 2  # its place among the operands


def as_operand(value: Value, zero: Value, dtype: str) -> Value:
    """Bytes, as a micro-kernel takes them: with the other sign, or in 16 bits and less their zero point."""
    if dtype == "int16":
        return convert(value, dtype) - splat(convert(zero, dtype), lanes_of(value))
    if dtype == dtype_of(value):
        return value
    return convert(convert(value, "uint8") ^ splat(0x80, lanes_of(value), "uint8"), dtype)


@dataclass(frozen=True)
class ConvertingPadding(Padding):
    """The border is the zero point, and the copy has the type that the micro-kernel multiplies."""

    operand_type: str

    @property
    def dtype(self) -> str:
        return self.operand_type

    def _value(self, nest: Nest, operands: Sequence[tirx.Buffer], at: Index | None, width: int) -> Value:
        zero = nest.load(operands[ZERO_POINT], 0)
        value = splat(zero, width) if at is None else nest.load(operands[0], at, width)
        return as_operand(value, zero, self.dtype)


@dataclass(frozen=True)
class IntegerConv(DirectConv):
    """Filters lie as bytes whatever the micro-kernel. One for 16 bits widens them as it loads them.

    A panel starts with a word for each filter: its sum, which corrects for the image's zero point, or for a
    16-bit micro-kernel the offset that brought it into the range of a byte. The limits that `saturation`
    describes follow the last panel.
    """

    @cached_property
    def padding(self) -> Padding | None:
        conv, left = self.conv, self.micro_kernel.left
        if not self._reads_padding and conv.source.dtype == left:
            return None
        lanes = conv.lanes * LANE_BYTES // element_bytes(left)
        return ConvertingPadding(conv.source, conv.reach, *conv.window.pads[:2], lanes, left)

    @cached_property
    def taps(self) -> Axes:
        """A step multiplies neighbouring bytes, so a single channel with gaps makes runs of one."""
        taps = super().taps
        return taps if taps.strides[-1] == (1,) else Axes((*taps.extents, 1), (*taps.strides, (1,)))

    @property
    def widens(self) -> bool:
        return self.micro_kernel.right == "int16"

    @property
    def checks(self) -> bool:
        return self.micro_kernel.saturates and not (self.conv.ranges and self.conv.ranges.seven_bits)

    @property
    def header(self) -> int:
        return LANE_BYTES

    @property
    def run_vectors(self) -> int:
        return -(-self.run_steps // self.conv.lanes)

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        """`constant` holds the filters less their zero points."""
        if operand != 1:
            return constant
        conv, depth, run = self.conv, self.micro_kernel.depth, self.taps.extents[-1]
        parts, limits = [], []
        for group in np.split(self.matrix(constant), conv.groups, axis=1):
            for panel in pack_panels(group, self.config.q, conv.lanes):
                width = panel.shape[1]
                runs = np.pad(panel.reshape(-1, run, width), [(0, 0), (0, -run % depth), (0, 0)])
                if self.widens:
                    wide = panel.astype(np.int16)
                    offsets = np.clip(0, wide.max(0, initial=0) - 127, wide.min(0, initial=0) + 128)
                    header, runs = offsets.astype(np.int16).repeat(2), runs - offsets
                else:
                    header = panel.sum(axis=0, dtype=np.int32)
                parts += [header, runs.astype(np.int8).reshape(-1, depth, width).swapaxes(1, 2)]
                if self.checks:
                    found = saturation.limits(runs.reshape(-1, width)).reshape(len(runs), -1)
                    beyond = [(0, 0), (0, -found.shape[1] % (2 * conv.lanes))]
                    limits.append(np.pad(found, beyond, constant_values=saturation.NO_LIMIT))
        return np.concatenate([part.ravel().view(np.int8) for part in (*parts, *limits)])

    @property
    def _operand_types(self) -> list[str]:
        image, _, *others = self.conv.operand_types
        return [image, "int8", *others]

    @property
    def _writer(self) -> type[TileWriter]:
        return _IntegerWriter


class _IntegerWriter(TileWriter):
    kernel: IntegerConv

    def _output(self) -> Output:
        conv = self.kernel.conv
        return IntegerOutput(self.nest, conv.epilogue, self.operands[ZERO_POINT + 1 :], conv.lanes)

    def _header(self, filters: Index, column: int) -> Value:
        size = self.kernel.conv.lanes * LANE_BYTES
        return seen_as(self.nest.load(self.operands[1], filters + column * size, size), "int32")

    def _accumulators(self, filters: Index, rows: int, vectors: int) -> Accumulators:
        nest, micro, lanes = self.nest, self.kernel.micro_kernel, self.kernel.conv.lanes
        if self.kernel.widens:
            return Accumulators(nest, micro, rows, vectors, lanes)
        given = nest.load(self.operands[ZERO_POINT], 0)
        zero = convert(as_operand(given, given, micro.left), "int32")
        factor = nest.let(splat(like(zero, 0) - zero, lanes))
        starts = [nest.let(self._header(filters, column) * factor) for column in range(vectors)]
        return Accumulators(nest, micro, rows, vectors, lanes, starts)

    def _scalar(self, at: Index) -> Value:
        return seen_as(self.nest.load(self.image, at, self.kernel.micro_kernel.depth), "int32")

    def _vector(self, filters: Index, at: Index, column: int) -> Value:
        kernel = self.kernel
        weights = self.nest.load(self.operands[1], at, kernel.conv.lanes * kernel.micro_kernel.depth)
        if kernel.widens:
            weights = convert(weights, "int16")
        if kernel.conv.filter_type == "int16":
            weights += seen_as(self._header(filters, column), "int16")
        return seen_as(weights, "int32")

    def _add_run(
        self,
        tile: Accumulators,
        starts: Sequence[Index],
        panel: Index,
        filters: Index,
        run: Index,
        streams: Sequence[Stream],
    ) -> None:
        kernel, nest, conv = self.kernel, self.nest, self.kernel.conv
        if not kernel.checks:
            super()._add_run(tile, starts, panel, filters, run, streams)
            return
        size, panels = conv.lanes * LANE_BYTES, -(-conv.group_filters // kernel.config.q)
        runs = (self.group * panels + panel) * divide(kernel.steps, kernel.run_steps)[0] + run
        limits = nest.let(
            conv.groups * conv.padded_filters * kernel.column + runs * (kernel.run_vectors * size)
        )

        def add_vector(number: Index, depth: int) -> None:
            pixels = [nest.let(start + number * size) for start in starts]
            step = nest.let(run * kernel.run_steps + number * conv.lanes)
            operands = self._operands(tile, pixels, filters, step)
            rows = [nest.load(self.image, at, size) for at in pixels]
            excess = saturation.excess(nest, rows, nest.load(self.operands[1], limits + number * size, size))
            with nest.when(tirx.EQ(saturation.any_bits(excess), 0)):
                tile.add_products(depth, *operands, kernel.config.unroll, [x.after(step) for x in streams])
            with nest.otherwise():
                saturation.add_products_apart(nest, tile, depth, *operands, excess)

        nest.blocks(kernel.run_steps, conv.lanes, 0, kernel.run_vectors, add_vector)
