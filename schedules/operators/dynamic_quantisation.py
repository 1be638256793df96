"""DynamicQuantizeLinear: the scale and the zero point come from the tensor's own range."""

from dataclasses import replace

from tvm import tirx

from slicewright.schedules.operators.functions import Value, at_least, at_most, convert, like
from slicewright.schedules.operators.pointwise import DEFINITIONS as POINTWISE
from slicewright.schedules.operators.rule import FLOAT32, Call, Definition, Matcher, require
from slicewright.schedules.operators.tensors import Tensor, mapped, reduced, reshape, stored
from slicewright.schedules.workloads import Operation


def _match(call: Call) -> Operation:
    call.accept(FLOAT32)
    require(len(call.outputs) == 3)
    return call.operation()


def _peak(x: Tensor) -> Tensor:
    """At least 0. Each row's comes first, so that the rows are shared among threads."""
    rows = stored(reduced(x, range(x.rank)[-2 if x.rank == 4 else -1 :], "peak"))
    return mapped(lambda _, value: at_least(value, 0), reshape(reduced(rows, range(x.rank), "peak"), (1,)))


def _define(operation: Operation, x: Tensor) -> list[Tensor]:
    def step(_: object, above: Value, below: Value) -> Value:
        return tirx.Select(above + below > 0.0, (above + below) / 255.0, like(above, 1))

    def zero_point(_: object, below: Value, scale: Value) -> Value:
        return convert(convert(tirx.nearbyint(at_most(below / scale, 255)), "int32"), "uint8")

    below = stored(_peak(mapped(lambda _, value: value * -1.0, x)))
    scale = stored(mapped(step, _peak(x), below))
    zero = stored(mapped(zero_point, below, scale, dtype="uint8"))
    quantise = replace(operation, op="QuantizeLinear", attributes=(("axis", None),))
    steps = POINTWISE[quantise.op](quantise, x if x.rank else reshape(x, (1,)), scale, zero)
    assert isinstance(steps, Tensor)
    return [reshape(steps, x.shape), reshape(scale, ()), reshape(zero, ())]


MATCHERS: dict[str, Matcher] = {"DynamicQuantizeLinear": _match}
DEFINITIONS: dict[str, Definition] = {"DynamicQuantizeLinear": _define}
