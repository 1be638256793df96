"""A Range whose bounds are open sizes. With fixed ones it is a constant."""

from slicewright.schedules.operators.functions import LibraryFunctions, Value, convert, like
from slicewright.schedules.operators.rule import Call, Definition, Matcher, require
from slicewright.schedules.operators.tensors import Position, Tensor, mapped
from slicewright.schedules.sizes import is_open
from slicewright.schedules.workloads import Operation


def _match_range(call: Call) -> Operation:
    require(is_open(call.outputs[0]) or is_open(tuple(call.setting("start", 0))))
    (start,), (step,) = call.setting("start", 0), call.setting("delta", 2)
    return call.operation((), start=start, step=step)


def _define_range(operation: Operation) -> Tensor:
    (output,) = operation.outputs

    def count(f: LibraryFunctions, at: Value) -> Value:
        at = convert(at, output.dtype)
        return f.add(f.multiply(at, like(at, operation["step"])), like(at, operation["start"]))

    return mapped(count, Position(output.shape, "int32", 0), dtype=output.dtype)


MATCHERS: dict[str, Matcher] = {"Range": _match_range}
DEFINITIONS: dict[str, Definition] = {"Range": _define_range}
