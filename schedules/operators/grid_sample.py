"""GridSample. As in ONNX Runtime, the padding applies to each pixel that a sample reads."""

import itertools
from functools import partial, reduce

from tvm import tirx

from slicewright.schedules.operators.functions import LibraryFunctions, Value, convert, like
from slicewright.schedules.operators.resize import cubic_weight
from slicewright.schedules.operators.rule import FLOAT32, Call, Definition, Matcher, require
from slicewright.schedules.operators.tensors import Checked, Taken, Tensor, mapped, part, reshape, stored
from slicewright.schedules.sizes import greatest, possibly
from slicewright.schedules.workloads import Operation

_SHIFTS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}


def _match(call: Call) -> Operation:
    call.accept(FLOAT32, 0, 1)
    mode, padding, grid = call.get("mode", "linear"), call.get("padding_mode", "zeros"), call.type(1).shape
    require(mode in _SHIFTS and padding in ("zeros", "border", "reflection"))
    require(call.rank == len(grid) and call.rank in ((4,) if mode == "cubic" else (4, 5)))
    require((grid[0], grid[-1]) == (call.type().shape[0], call.rank - 2))
    return call.operation((0, 1), mode=mode, padding=padding, corners=bool(call.get("align_corners")))


class _Axis:
    """The pixels that the samples read along one axis of the image."""

    def __init__(self, operation: Operation, extent: int) -> None:
        self._mode, self._padding, self._corners = (
            operation["mode"],
            operation["padding"],
            operation["corners"],
        )
        self._extent = extent

    def taps(self, grid: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each an index and a weight. They are stored, because all channels share them."""
        at = mapped(self._coordinate, grid)
        taps = []
        for shift in _SHIFTS[self._mode]:
            pixel = mapped(partial(self._pixel, shift), at)
            index = mapped(self._index, pixel, dtype="int32")
            if possibly(self._extent < 1):
                index = Checked(index.shape, index.dtype, index, self._extent)
            taps.append((stored(index), stored(mapped(self._weight, at, pixel))))
        return taps

    def _coordinate(self, _: object, x: Value) -> Value:
        if self._corners:
            return (x + 1.0) * 0.5 * like(x, self._extent - 1)
        return ((x + 1.0) * like(x, self._extent) - 1.0) * 0.5

    def _pixel(self, shift: int, _: object, at: Value) -> Value:
        return tirx.nearbyint(at) if self._mode == "nearest" else tirx.floor(at) + float(shift)

    def _index(self, f: LibraryFunctions, pixel: Value) -> Value:
        last = like(pixel, self._extent - 1)
        if self._padding == "reflection":
            period = like(pixel, greatest(2 * (self._extent - int(self._corners)), 1))
            pixel = f.let(pixel - tirx.floor(pixel / period) * period)
            pixel = f.let(tirx.Select(pixel > last, period - pixel - float(not self._corners), pixel))
        pixel = f.let(tirx.Select(pixel < last, pixel, last))  # also replaces a NaN
        return convert(tirx.Select(pixel > 0.0, pixel, like(pixel, 0)), "int32")

    def _weight(self, f: LibraryFunctions, at: Value, pixel: Value) -> Value:
        distance = f.let(tirx.abs(at - pixel))
        weight = cubic_weight(distance, -0.75) if self._mode == "cubic" else 1.0 - distance
        weight = like(at, 1) if self._mode == "nearest" else weight
        if self._padding != "zeros":
            return weight
        return tirx.Select(tirx.Or(pixel < 0.0, pixel >= like(pixel, self._extent)), like(at, 0), weight)


def _weigh(f: LibraryFunctions, value: Value, *weights: Value) -> Value:
    """What stands in for the padding may be infinite."""
    weight = f.let(reduce(tirx.Mul, weights))
    return tirx.Select(tirx.EQ(weight, like(weight, 0)), weight, value * weight)


def _define(operation: Operation, x: Tensor, grid: Tensor) -> Tensor:
    shape, last = operation.outputs[0].shape, grid.rank - 1
    axes = [
        _Axis(operation, extent).taps(reshape(part(grid, last, last - axis, 1), (shape[0], 1, *shape[2:])))
        for axis, extent in enumerate(x.shape[2:], 2)
    ]
    terms = []
    for corner in itertools.product(*axes):
        indices, weights = zip(*corner, strict=True)
        terms.append(mapped(_weigh, Taken(shape, x.dtype, x, (0, 1, *indices)), *weights))
    return mapped(lambda _, *values: reduce(tirx.Add, values), *terms)


MATCHERS: dict[str, Matcher] = {"GridSample": _match}
DEFINITIONS: dict[str, Definition] = {"GridSample": _define}
