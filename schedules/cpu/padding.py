"""Copies an image into the temporary with a border of zeros, so that reading it needs no bounds checks."""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx

from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, divide, share, splat
from slicewright.schedules.sizes import Size, greatest, least
from slicewright.schedules.workloads import Shape, TensorType, View

CHANNELS_LAST = (0, 2, 3, 1)
_VALUES_A_TASK = 1 << 15


@dataclass(frozen=True)
class Padding:
    """The image is channels-last or has unit stride along its rows, and the copy keeps that order."""

    source: View
    size: Shape  # the height and width of the copy
    top: int  # negative to crop
    left: int
    lanes: int

    @property
    def planar(self) -> bool:
        return self.source.strides[1] != 1 and self.source.shape[1] > 1

    @property
    def dtype(self) -> str:
        """Of the copy."""
        return self.source.dtype

    @property
    def view(self) -> View:
        padded = TensorType((*self.source.shape[:2], *self.size), self.dtype)
        return View.dense(padded, None if self.planar else CHANNELS_LAST)

    def stage(self, operands: Sequence[str]) -> Stage:
        return Stage(lambda: define(operands, self._copy, self.dtype), self._tasks)

    @property
    def _rows(self) -> int:
        return self.source.shape[0] * (self.source.shape[1] if self.planar else 1) * self.size[0]

    @property
    def _tasks(self) -> int:
        return least(self._rows, -(-self.view.span // _VALUES_A_TASK))

    def _value(self, nest: Nest, operands: Sequence[tirx.Buffer], at: Index | None, width: int) -> Value:
        """What the copy holds for the values `at` an offset of the image, or else in the border."""
        return splat(0, width, self.dtype) if at is None else nest.load(operands[0], at, width)

    def _copy(
        self, nest: Nest, operands: Sequence[tirx.Buffer], copy: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        (_, channels, height, width), strides = self.source.shape, self.source.strides
        pixel = 1 if self.planar else channels
        begin = least(max(self.left, 0), self.size[1])
        end = greatest(least(self.left + width, self.size[1]), begin)

        def fill(target: Index, count: int, origin: Index | None = None) -> None:
            def move(block: Index, lanes: int) -> None:
                at, width = block * self.lanes, self.lanes if isinstance(lanes, Size) else lanes
                value = self._value(nest, operands, None if origin is None else origin + at, width)
                nest.store(copy, target + at, value, lanes)

            nest.blocks(count, self.lanes, 0, -(-count // self.lanes), move)

        first, last = share(self._rows, self._tasks, task)
        with nest.loop(last - first) as i:
            row = nest.let(first + i)
            plane, y = divide(row, self.size[0])
            image, channel = divide(plane, channels if self.planar else 1)
            y = nest.let(y - self.top)
            target = nest.let(row * (self.size[1] * pixel))
            origin = nest.let(
                image * strides[0] + channel * strides[1] + y * strides[2] + (begin - self.left) * strides[3]
            )
            with nest.when(tirx.all(y >= 0, y < height)):
                fill(target, begin * pixel)
                if strides[3] == pixel:
                    fill(target + begin * pixel, (end - begin) * pixel, origin)
                else:
                    with nest.loop(end - begin) as x:
                        fill(target + (begin + x) * pixel, pixel, origin + x * strides[3])
                fill(target + end * pixel, (self.size[1] - end) * pixel)
            with nest.otherwise():
                fill(target, self.size[1] * pixel)
