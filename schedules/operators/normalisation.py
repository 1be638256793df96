"""Operators that scale each element by statistics of its row, group or neighbours."""

from collections.abc import Sequence
from functools import reduce

from tvm import tirx

from slicewright.schedules.elementwise import constant_power
from slicewright.schedules.operators.functions import LibraryFunctions, Value, like
from slicewright.schedules.operators.movement import pad
from slicewright.schedules.operators.reductions import square
from slicewright.schedules.operators.rule import FLOAT32, Call, Definition, Matcher, require
from slicewright.schedules.operators.tensors import Tensor, mapped, part, reduced, reshape, stored
from slicewright.schedules.workloads import Operation, broadcast


def _match_softmax(call: Call) -> Operation:
    call.accept(FLOAT32)
    if call.opset < 13:
        return call.operation(axes=tuple(range(call.axis(call.get("axis", 1)), call.rank)))
    return call.operation(axes=(call.axis(call.get("axis", -1)),))


def _define_softmax(operation: Operation, x: Tensor) -> Tensor:
    shifted = mapped(lambda _, v, peak: v - peak, x, reduced(x, operation["axes"], "peak"))
    weights = mapped(lambda f, v: f.decay(v), shifted, cost=4)
    total = reduced(weights, operation["axes"], "sum")
    if operation.op == "LogSoftmax":
        return mapped(lambda _, v, offset: v - offset, shifted, mapped(lambda f, t: f.log(t), total))
    return mapped(lambda _, v, factor: v * factor, weights, mapped(lambda _, t: 1.0 / t, total))


def _average(x: Tensor, axes: Sequence[int]) -> Tensor:
    total = reduced(x, axes, "sum")
    return mapped(lambda _, t: t / like(t, x.size // total.size), total)


def _normalise(
    x: Tensor, axes: Sequence[int], epsilon: float, parameters: Sequence[Tensor], centre: bool = True
) -> list[Tensor]:
    """The result, the mean and the inverse deviation. Centring first keeps a large mean from cancelling."""
    mean = _average(x, axes)
    centred = mapped(lambda _, v, m: v - m, x, mean) if centre else x
    inverse = mapped(lambda _, v: 1.0 / tirx.sqrt(v + epsilon), _average(square(centred), axes))

    def scaled(_: LibraryFunctions, value: Value, factor: Value, scale: Value, bias: Value = None) -> Value:
        return value * factor * scale if bias is None else value * factor * scale + bias

    return [mapped(scaled, centred, inverse, *parameters), mean, inverse]


def _match_layer(call: Call) -> Operation:
    positions = [position for position in range(3) if call.has(position)]
    call.accept(FLOAT32, *positions)
    require(len(call.outputs) in (1, 3) and all(output.dtype == "float32" for output in call.outputs))
    require(broadcast(*(call.type(p).shape for p in positions)) == call.type().shape)
    axes = tuple(range(call.axis(call.get("axis", -1)), call.rank))
    return call.operation(positions, axes=axes, epsilon=call.get("epsilon", 1e-5))


def _define_layer(operation: Operation, x: Tensor, *parameters: Tensor) -> list[Tensor]:
    centre = operation.op == "LayerNormalization"
    return _normalise(x, operation["axes"], operation["epsilon"], parameters, centre)


def _match_group(call: Call) -> Operation:
    call.accept(FLOAT32, 0, 1, 2)
    require(call.rank > 1)
    channels = call.type().shape[1]
    groups = call.get("num_groups", channels)
    require(groups > 0 and channels % groups == 0)
    each = groups if call.op == "GroupNormalization" and call.opset < 21 else channels
    require(call.type(1).shape == call.type(2).shape == (each,))
    return call.operation((0, 1, 2), groups=groups, epsilon=call.get("epsilon", 1e-5))


def _define_group(operation: Operation, x: Tensor, *parameters: Tensor) -> Tensor:
    groups, ones = operation["groups"], (1,) * (x.rank - 2)
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    aligned = [reshape(parameter, (1, groups, parameter.size // groups, *ones)) for parameter in parameters]
    if groups == x.shape[1]:
        return reshape(_normalise(grouped, range(2, grouped.rank), operation["epsilon"], aligned)[0], x.shape)
    # Statistics of single channels come first, because only those vectorise well when channels are innermost.
    pixels, (scale, bias) = range(3, grouped.rank), aligned
    means = stored(_average(grouped, pixels))
    variances = stored(_average(square(mapped(lambda _, v, m: v - m, grouped, means)), pixels))
    mean = _average(means, [2])
    variance = _average(mapped(lambda _, v, own, m: v + (own - m) * (own - m), variances, means, mean), [2])
    factor = mapped(lambda _, s, v: s / tirx.sqrt(v + operation["epsilon"]), scale, variance)
    factor = stored(mapped(lambda _, k, each: k, factor, means))
    centre = stored(mapped(lambda _, m, each: m, mean, means))
    return reshape(mapped(lambda _, v, m, k, b: (v - m) * k + b, grouped, centre, factor, bias), x.shape)


def _match_lp(call: Call) -> Operation:
    call.accept(FLOAT32)
    require(call.get("p", 2) in (1, 2))
    return call.operation(axes=(call.axis(call.get("axis", -1)),), p=call.get("p", 2))


def _define_lp(operation: Operation, x: Tensor) -> Tensor:
    if operation["p"] == 1:
        norm = reduced(mapped(lambda _, v: tirx.abs(v), x), operation["axes"], "sum")
    else:
        norm = mapped(lambda _, v: tirx.sqrt(v), reduced(square(x), operation["axes"], "sum"))
    return mapped(lambda _, v, n: tirx.Select(tirx.EQ(n, like(n, 0)), n, v / n), x, norm)


def _match_local_response(call: Call) -> Operation:
    call.accept(FLOAT32)
    require(call.rank > 1 and 0 < call.get("size") <= 31)
    defaults = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0, "size": None}
    return call.operation(**{name: call.get(name, default) for name, default in defaults.items()})


def _define_local_response(operation: Operation, x: Tensor) -> Tensor:
    size = operation["size"]
    x = stored(x)
    padded = pad(x, 1, (size - 1) // 2, size // 2)

    def damped(f: LibraryFunctions, value: Value, *window: Value) -> Value:
        base = reduce(tirx.Add, (v * v for v in window)) * (operation["alpha"] / size) + operation["bias"]
        return value * constant_power(f, base, -operation["beta"])

    return mapped(damped, x, *(part(padded, 1, start, x.shape[1]) for start in range(size)), cost=8)


MATCHERS: dict[str, Matcher] = {
    **dict.fromkeys(["Softmax", "LogSoftmax"], _match_softmax),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], _match_layer),
    **dict.fromkeys(["InstanceNormalization", "GroupNormalization"], _match_group),
    "LpNormalization": _match_lp,
    "LRN": _match_local_response,
}
DEFINITIONS: dict[str, Definition] = {
    **dict.fromkeys(["Softmax", "LogSoftmax"], _define_softmax),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], _define_layer),
    **dict.fromkeys(["InstanceNormalization", "GroupNormalization"], _define_group),
    "LpNormalization": _define_lp,
    "LRN": _define_local_response,
}
