"""Resize and Upsample. Coordinates are float32, in ONNX Runtime's order of operations, so that ties agree."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from tvm import tirx

from slicewright.schedules.operators.functions import Value, at_least, at_most, convert, like
from slicewright.schedules.operators.movement import repeat
from slicewright.schedules.operators.rule import FLOAT32, STORABLE, Call, Definition, Matcher, require
from slicewright.schedules.operators.tensors import Position, Taken, Tensor, mapped, replaced, weighted_sum
from slicewright.schedules.sizes import exact_quotient, greatest, indicator, is_open, possibly, typical
from slicewright.schedules.workloads import Operation

_MOST_TAPS = 40  # along one axis
# With more taps in all, or fewer channels to share a pixel's arithmetic, axes are resized one after another.
_FUSED_TAPS = 8
_FUSED_CHANNELS = 32
_TIE = 1e-6  # ONNX Runtime takes a fraction this close to one half as exactly that
_CROP = "tf_crop_and_resize"
_HALF_PIXEL_RULES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn")
_RULES = (*_HALF_PIXEL_RULES, "align_corners", "asymmetric", _CROP)
_OPEN_RULES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")  # these take open sizes
LARGEST_EXTENT = 2**22  # below this, float32 coordinates are exact enough
# Whether a coordinate moves up to the next pixel, given its fraction.
_ROUNDS_UP: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda fraction: fraction > 0.5 + _TIE,
    "round_prefer_ceil": lambda fraction: fraction >= 0.5 - _TIE,
    "floor": lambda fraction: fraction > 1.0,
    "ceil": lambda fraction: fraction > 0.0,
}

Tap = tuple[Tensor, Tensor]  # an index along the axis, and its weight


def _cast(x: Value, dtype: str) -> Value:
    return x.astype(dtype) if isinstance(x, np.ndarray) else convert(x, dtype)


@dataclass(frozen=True)
class Stretch:
    """How one axis is resized."""

    axis: int
    before: int
    after: int
    scale: float  # 0 for `after / before`, if that differs from request to request
    rule: str
    rounding: str
    start: float = 0.0
    end: float = 1.0

    def source(self, x: Value) -> Value:
        """The input coordinate of the output coordinate `x`, a float32 array or expression."""
        if is_open(self):
            return self._open_source(x)
        last, f32 = float(self.before - 1), np.float32
        if self.rule == "asymmetric":
            return x / self.scale
        if self.rule == "tf_half_pixel_for_nn":
            return (x + 0.5) / self.scale
        if self.rule == "half_pixel_symmetric":
            offset = f32(self.before) / 2 * (1 - f32(self.after) / (f32(self.scale) * self.before))
            return _cast((_cast(x, "float64") + 0.5) / self.scale + float(offset) - 0.5, "float32")
        if self.after == 1 and self.rule != "half_pixel":
            return x + (float((f32(self.start) + self.end) / 2 * last) if self.rule == _CROP else 0.0)
        if self.rule == "align_corners":
            return x * last / float(self.after - 1)
        if self.rule == _CROP:
            span = float(f32(self.end) - f32(self.start))
            return x * span * last / float(self.after - 1) + float(f32(self.start) * last)
        return (x + 0.5) / self.scale - 0.5

    def _open_source(self, x: Value) -> Value:
        if self.rule == "align_corners":
            return x * like(x, self.before - 1) / like(x, greatest(self.after - 1, 1))
        scale = self.scale or like(x, self.after) / like(x, self.before)
        if self.rule == "asymmetric":
            return x / scale
        source = (x + 0.5) / scale - 0.5
        return source if self.rule == "half_pixel" else source * like(x, indicator(self.after > 1))

    @property
    def repeats(self) -> bool:
        """Whether the nearest pixels are each input pixel a whole number of times."""
        if is_open(self):
            whole = self.after == int(self.scale) * self.before and self.rule != "align_corners"
            return whole and replace(self, before=8, after=8 * int(self.scale)).repeats
        source = self.source(np.arange(self.after, dtype=np.float32))
        nearest = np.floor(source) + _ROUNDS_UP[self.rounding](source - np.floor(source))
        repeated = np.repeat(np.arange(self.before), self.after // self.before)
        return np.array_equal(np.clip(nearest, 0, self.before - 1), repeated)

    def coordinates(self, rank: int) -> Tensor:
        position = Position(replaced((1,) * rank, self.axis, self.after), "int32", self.axis)
        return mapped(lambda _, at: self.source(convert(at, "float32")), position, dtype="float32")

    def index(self, pixel: Tensor) -> Tensor:
        def clamp(_: object, at: Value) -> Value:
            return convert(at_most(at_least(at, 0), self.before - 1), "int32")

        return mapped(clamp, pixel, dtype="int32", cost=0)


def _scales(call: Call, axes: Sequence[int]) -> list[float]:
    """For each of `axes`. Also checks the output's shape, which inference may round another way."""
    if is_open((call.type(), *call.outputs)):
        return _open_scales(call, axes)
    before, after = (
        np.array([t.shape[axis] for axis in axes], np.float32) for t in (call.type(), *call.outputs)
    )
    if given := call.setting("scales", 1 if call.opset < 11 else 2):
        require(len(given) == len(axes) and np.array_equal(np.floor(np.float32(given) * before), after))
        return given
    sizes = call.setting("sizes", 3, [])
    require(len(sizes) == len(axes))
    scales = np.float32(sizes) / before
    if (policy := call.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
        scales = np.full_like(scales, scales.min() if policy == "not_larger" else scales.max())
    require(np.array_equal(np.floor(scales * before + 0.5), after))
    return scales.tolist()


def _open_scales(call: Call, axes: Sequence[int]) -> list[float]:
    """The frontend has found the output's shape, and refuses sizes that float32 cannot count."""
    if given := call.setting("scales", 1 if call.opset < 11 else 2):
        return given
    require(call.get("keep_aspect_ratio_policy", "stretch") == "stretch")
    scales = []
    for before, after in ((call.type().shape[axis], call.outputs[0].shape[axis]) for axis in axes):
        times, part = exact_quotient(after, before), exact_quotient(before, after)
        if not is_open((before, after)):
            times, part = after, before
        known = not is_open((times, part)) and (times or part)
        scales.append(float(np.float32(times or 1) / np.float32(part or 1)) if known else 0.0)
    return scales


def _match(call: Call) -> Operation:
    mode, old = call.get("mode", "nearest"), call.opset < 11
    rule = "asymmetric" if old else call.get("coordinate_transformation_mode", "half_pixel")
    rounding = call.get("nearest_mode", "round_prefer_floor")
    require(mode in ("nearest", "linear", "cubic") and rule in _RULES and rounding in _ROUNDS_UP)
    call.accept(STORABLE if mode == "nearest" and rule != _CROP else FLOAT32)
    axes = [call.axis(axis) for axis in call.get("axes") or range(call.rank)]
    region = call.setting("roi", 1, []) if rule == _CROP else [0.0] * len(axes) + [1.0] * len(axes)
    require(len(region) == 2 * len(axes))
    stretches = []
    for axis, scale, start, end in zip(axes, _scales(call, axes), region, region[len(axes) :], strict=False):
        before, after = call.type().shape[axis], call.outputs[0].shape[axis]
        if before == after:
            require((scale, start, end) == (1, 0, 1))  # runtimes disagree on whether the axis is resampled
            continue
        require(possibly(greatest(before, after) < LARGEST_EXTENT))
        require(not is_open((before, after)) or (rule in _OPEN_RULES and not call.get("antialias")))
        own = ("floor" if scale >= 1 else "ceil") if old else rounding
        stretches.append(Stretch(axis, before, after, scale, rule, own, start, end))
    operation = call.operation(
        op="Resize",
        mode=mode,
        stretches=tuple(sorted(stretches, key=lambda stretch: stretch.axis)),
        antialias=bool(call.get("antialias")),
        cubic=call.get("cubic_coeff_a", -0.75),
        exclude_outside=bool(call.get("exclude_outside")),
        outside=call.get("extrapolation_value", 0.0),
    )
    require(all(2 * _reach(operation, stretch) <= _MOST_TAPS for stretch in stretches))
    return operation


def _narrowing(operation: Operation, stretch: Stretch) -> float:
    return min(stretch.scale, 1.0) if operation["antialias"] else 1.0


def _reach(operation: Operation, stretch: Stretch) -> int:
    """The taps on each side of a coordinate."""
    return math.ceil((2 if operation["mode"] == "cubic" else 1) / _narrowing(operation, stretch))


def cubic_weight(d: Value, a: float) -> Value:
    """Of a pixel at the distance `d`."""
    far = tirx.Select(d < 2.0, (d - 1.0) * (d - 2.0) * (d - 2.0) * a, like(d, 0))
    return tirx.Select(d < 1.0, (d * (a + 2) - (a + 3)) * d * d + 1.0, far)


def _weight(operation: Operation, stretch: Stretch, _: object, source: Value, pixel: Value) -> Value:
    d = tirx.abs(source - pixel) * _narrowing(operation, stretch)
    weight = at_least(1.0 - d, 0) if operation["mode"] == "linear" else cubic_weight(d, operation["cubic"])
    if operation["exclude_outside"]:
        return tirx.Select(tirx.And(pixel >= 0.0, pixel < like(pixel, stretch.before)), weight, like(d, 0))
    return weight


def _taps(operation: Operation, stretch: Stretch, rank: int) -> list[Tap]:
    source, reach = stretch.coordinates(rank), _reach(operation, stretch)
    shifts = range(1 - reach, reach + 1)
    pixels = [
        mapped(lambda _, x, shift=shift: tirx.floor(x) + float(shift), source, cost=0) for shift in shifts
    ]
    weights = [mapped(partial(_weight, operation, stretch), source, pixel, cost=0) for pixel in pixels]
    if operation["antialias"] or operation["exclude_outside"]:
        inverse = mapped(lambda _, *each: 1.0 / reduce(tirx.Add, each), *weights)
        weights = [mapped(lambda _, w, factor: w * factor, weight, inverse, cost=0) for weight in weights]
    return [(stretch.index(pixel), weight) for pixel, weight in zip(pixels, weights, strict=True)]


def _take(x: Tensor, indices: dict[int, Tensor]) -> Tensor:
    shape = tuple(indices[axis].size if axis in indices else extent for axis, extent in enumerate(x.shape))
    return Taken(shape, x.dtype, x, tuple(indices.get(axis, axis) for axis in range(x.rank)))


def _interpolate(x: Tensor, taps: dict[int, list[Tap]]) -> Tensor:
    pairs = []
    for corner in itertools.product(*taps.values()):
        pixels = _take(x, {axis: index for axis, (index, _) in zip(taps, corner, strict=True)})
        pairs.append((pixels, mapped(lambda _, *each: reduce(tirx.Mul, each), *(w for _, w in corner))))
    return weighted_sum(pairs)


def _nearest(stretch: Stretch, rank: int) -> Tensor:
    def rounded(_: object, x: Value) -> Value:
        below = tirx.floor(x)
        return tirx.Select(_ROUNDS_UP[stretch.rounding](x - below), below + 1.0, below)

    return stretch.index(mapped(rounded, stretch.coordinates(rank), cost=0))


def _extrapolate(operation: Operation, stretch: Stretch, _: object, value: Value, source: Value) -> Value:
    outside = tirx.Or(source < 0.0, source > float(stretch.before - 1))
    return tirx.Select(outside, like(value, operation["outside"]), value)


def _define(operation: Operation, x: Tensor) -> Tensor:
    stretches: tuple[Stretch, ...] = operation["stretches"]
    if operation["mode"] != "nearest" and stretches:
        taps = {stretch.axis: _taps(operation, stretch, x.rank) for stretch in stretches}
        deep = x.rank > 2 and x.shape[1] >= _FUSED_CHANNELS
        fused = deep and math.prod(map(len, taps.values())) <= _FUSED_TAPS
        # Whole rows mix fast, so the axis that is resized pixel by pixel goes while there are fewer rows.
        order = sorted(
            taps,
            reverse=(stretches[0].scale or typical(stretches[0].after) / typical(stretches[0].before)) > 1,
        )
        for group in [taps] if fused else [{axis: taps[axis]} for axis in order]:
            x = _interpolate(x, group)
    elif all(stretch.repeats for stretch in stretches):
        x = repeat(x, operation.outputs[0].shape, each=True)
    else:
        x = _take(x, {stretch.axis: _nearest(stretch, x.rank) for stretch in stretches})
    for stretch in stretches:
        if stretch.rule == _CROP:
            x = mapped(partial(_extrapolate, operation, stretch), x, stretch.coordinates(x.rank))
    return x


MATCHERS: dict[str, Matcher] = {"Resize": _match, "Upsample": _match}
DEFINITIONS: dict[str, Definition] = {"Resize": _define}
