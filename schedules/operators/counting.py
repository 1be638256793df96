"""Operators that make values out of open sizes alone. With fixed sizes they are constants."""

from slicewright.schedules.operators.functions import LibraryFunctions, Value, convert, like
from slicewright.schedules.operators.rule import Call, Definition, Matcher, require
from slicewright.schedules.operators.tensors import Fill, Position, Tensor, join, mapped, reshape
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


def _match_sizes(call: Call) -> Operation:
    """A copy of an open constant, for the nodes that read it as data."""
    return call.operation((), values=tuple(call.setting("values", 0)))


def _define_sizes(operation: Operation) -> Tensor:
    (output,) = operation.outputs
    return reshape(join([Fill((1,), output.dtype, value) for value in operation["values"]], 0), output.shape)


MATCHERS: dict[str, Matcher] = {"Range": _match_range, "Sizes": _match_sizes}
DEFINITIONS: dict[str, Definition] = {"Range": _define_range, "Sizes": _define_sizes}
