"""Operators that select elements by index."""

from tvm import tirx

from slicewright.schedules.operators.functions import LibraryFunctions, Value, convert, like
from slicewright.schedules.operators.rule import STORABLE, Call, Definition, Matcher, fits_int32, require
from slicewright.schedules.operators.tensors import (
    Checked,
    Position,
    Taken,
    Tensor,
    mapped,
    part,
    replaced,
    reshape,
)
from slicewright.schedules.workloads import Operation


def _checked(indices: Tensor, extent: int) -> Tensor:
    return Checked(indices.shape, "int64", indices, extent)


def _match_gather(call: Call) -> Operation:
    call.accept(("int32", "int64"), 1)
    axis = call.axis(call.get("axis", 0))
    require(fits_int32(call.type().shape[axis]))
    if call.op == "GatherElements":
        data, indices = call.type(0).shape, call.type(1).shape
        require(
            len(data) == len(indices) and all(indices[a] <= data[a] for a in range(len(data)) if a != axis)
        )
    return call.operation((0, 1), axis=axis)


def _define_gather(operation: Operation, data: Tensor, indices: Tensor) -> Tensor:
    axis, shape = operation["axis"], operation.outputs[0].shape
    after = range(axis + indices.rank, len(shape))
    aligned = reshape(indices, (1,) * axis + indices.shape + (1,) * len(after))
    return Taken(shape, data.dtype, data, (*range(axis), _checked(aligned, data.shape[axis]), *after))


def _define_gather_elements(operation: Operation, data: Tensor, indices: Tensor) -> Tensor:
    axis = operation["axis"]
    reads = (*range(axis), _checked(indices, data.shape[axis]), *range(axis + 1, data.rank))
    return Taken(indices.shape, data.dtype, data, reads)


def _match_gather_nd(call: Call) -> Operation:
    call.accept(("int64",), 1)
    batch, data, indices = call.get("batch_dims", 0), call.type(0).shape, call.type(1).shape
    require(
        0 <= batch < len(indices) and data[:batch] == indices[:batch] and batch + indices[-1] <= len(data)
    )
    return call.operation((0, 1), batch_dims=batch)


def _define_gather_nd(operation: Operation, data: Tensor, indices: Tensor) -> Tensor:
    batch, shape, last = operation["batch_dims"], operation.outputs[0].shape, indices.rank - 1
    after = range(last, len(shape))
    aligned = indices.shape[:last] + (1,) * len(after)
    columns = [reshape(part(indices, last, column, 1), aligned) for column in range(indices.shape[last])]
    chosen = [_checked(column, extent) for column, extent in zip(columns, data.shape[batch:], strict=False)]
    return Taken(shape, data.dtype, data, (*range(batch), *chosen, *after))


def _match_one_hot(call: Call) -> Operation:
    call.accept(("int32", "int64", "float32"))
    call.accept(STORABLE - {"float16"}, 2)
    axis = call.axis(call.get("axis", -1), call.rank + 1)
    require(call.type(2).shape == (2,) and fits_int32(call.outputs[0].shape[axis]))
    return call.operation((0, 2), axis=axis)


def _define_one_hot(operation: Operation, indices: Tensor, values: Tensor) -> Tensor:
    """An index out of range matches no position, as ONNX says."""
    axis, shape = operation["axis"], operation.outputs[0].shape

    def chosen(_: LibraryFunctions, index: Value, position: Value, off: Value, on: Value) -> Value:
        at, index = (
            convert(position, indices.dtype),
            tirx.trunc(index) if indices.dtype == "float32" else index,
        )
        return tirx.Select(tirx.Or(tirx.EQ(index, at), tirx.EQ(index, at - like(at, shape[axis]))), on, off)

    aligned = reshape(indices, replaced(shape, axis, 1))
    off, on = (part(values, 0, number, 1) for number in (0, 1))
    return mapped(chosen, aligned, Position(shape, "int32", axis), off, on, dtype=values.dtype)


def _match_triangle(call: Call) -> Operation:
    call.accept(STORABLE - {"float16"})
    (diagonal,) = call.setting("k", 1, [0])
    require(call.rank > 1 and fits_int32(abs(diagonal)))
    return call.operation(k=diagonal, upper=bool(call.get("upper", 1)))


def _define_triangle(operation: Operation, x: Tensor) -> Tensor:
    def masked(_: LibraryFunctions, value: Value, row: Value, column: Value) -> Value:
        kept = (tirx.GE if operation["upper"] else tirx.LE)(column - row, like(row, operation["k"]))
        return tirx.Select(kept, value, like(value, 0))

    return mapped(masked, x, Position(x.shape, "int32", x.rank - 2), Position(x.shape, "int32", x.rank - 1))


MATCHERS: dict[str, Matcher] = {
    "Gather": _match_gather,
    "GatherElements": _match_gather,
    "GatherND": _match_gather_nd,
    "OneHot": _match_one_hot,
    "Trilu": _match_triangle,
}
DEFINITIONS: dict[str, Definition] = {
    "Gather": _define_gather,
    "GatherElements": _define_gather_elements,
    "GatherND": _define_gather_nd,
    "OneHot": _define_one_hot,
    "Trilu": _define_triangle,
}
