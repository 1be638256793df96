"""Winograd for 3-D filters: each slice of the output is a 2-D convolution over the slices under the filter.

Those slices count as more channels. They are read where they lie, so no stacked copy of them is made.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from tvm import tirx

from slicewright.schedules.cpu.loops import Index, Nest, divide, index, splat
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.cpu.winograd.forward_input import Plane, transform_input
from slicewright.schedules.cpu_only import Slices
from slicewright.schedules.workloads import View


@dataclass(frozen=True)
class VolumeWinograd(WinogradConv):
    """`conv` is that of the stacked copy. The first operand is `volume`, whose channels fill vectors."""

    volume: View = field(kw_only=True)
    slices: Slices = field(kw_only=True)

    def _transform_input(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        _: tirx.Buffer,
        tile: Index,
        target: tirx.Buffer,
        slot: Index,
    ) -> None:
        (_, channels, depth, _, _), strides, slices = self.volume.shape, self.volume.strides, self.slices
        lanes, vectors = self.conv.lanes, channels // self.conv.lanes
        image, z = divide(self.locate(nest, tile)[0], slices.count)
        with nest.loop(slices.taps) as tap:
            read = nest.let(index(z * slices.stride + tap * slices.dilation - slices.pad))
            at = nest.let(slot + tap * (channels * self.config.rows))
            with nest.when(tirx.all(read >= 0, read < depth)):
                plane = Plane(image * strides[0] + read * strides[2], strides[3], strides[4], vectors)
                transform_input(self, nest, operands[0], self._pixel, tile, target, at, plane)
            with nest.otherwise(), nest.loop(vectors) as vector, nest.loop(self.points) as point:
                offset = at + vector * (self.config.rows * lanes) + point * self.tile_pitch
                nest.store(target, offset, splat(0.0, lanes))


def reading_in_place(kernel: object, volume: View, slices: Slices) -> VolumeWinograd | None:
    """A twin of the kernel that was chosen for the stacked copy, if it has one."""
    if type(kernel) is not WinogradConv or kernel.phases:
        return None
    if volume.strides[1] != 1 or volume.shape[1] % kernel.conv.lanes:
        return None
    given = {one.name: getattr(kernel, one.name) for one in fields(kernel)}
    return VolumeWinograd(**given, volume=volume, slices=slices)
