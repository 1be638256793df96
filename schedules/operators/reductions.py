"""Reductions over any axes."""

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from slicewright.schedules.elementwise import absolute
from slicewright.schedules.operators.functions import LibraryFunctions, Value, convert, is_nan, like
from slicewright.schedules.operators.rule import (
    FLOAT32,
    FLOATS,
    NUMBERS,
    Call,
    Definition,
    Matcher,
    fits_int32,
    require,
)
from slicewright.schedules.operators.tensors import (
    Combiner,
    Position,
    Tensor,
    mapped,
    neutral,
    reduced,
    replaced,
    reshape,
)
from slicewright.schedules.sizes import is_open, typical
from slicewright.schedules.workloads import Operation

_WIDE = FLOATS | {"int32", "int64"}
_TYPES = {
    "ReduceSum": _WIDE,
    "ReduceProd": _WIDE,
    "ReduceMax": NUMBERS,
    "ReduceMin": NUMBERS,
    "ReduceL1": _WIDE,
    "ReduceSumSquare": _WIDE,
    "ReduceMean": FLOATS,
    "ReduceL2": FLOATS,
    "ReduceLogSum": FLOAT32,
    "ReduceLogSumExp": FLOAT32,
}
_LONG = 1 << 18  # elements: a reduction this long to a few values is cut up, so that it can run in parallel
_RUNNING_SUM_WORK = 1 << 20  # additions; beyond this, ONNX Runtime's serial scan is much faster


def _in_parts(x: Tensor, axes: Sequence[int], combiner: Combiner) -> Tensor:
    whole = reduced(x, axes, combiner)
    if is_open(x.shape):
        return whole
    axis = next((axis for axis in sorted(axes) if x.shape[axis] >= 16), None)
    if x.size < _LONG or whole.size >= 32 or axis is None:
        return whole
    parts = max(n for n in range(1, 17) if x.shape[axis] % n == 0)
    split = reshape(x, (*x.shape[:axis], parts, x.shape[axis] // parts, *x.shape[axis + 1 :]))
    partial = reduced(split, [a + (a >= axis) for a in axes], combiner)
    return reshape(reduced(partial, [axis], combiner), whole.shape)


def square(x: Tensor) -> Tensor:
    return mapped(lambda f, v: f.multiply(v, v), x)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    count = math.prod(x.shape[axis] for axis in axes)
    return mapped(lambda _, total: total / like(total, count), _in_parts(x, axes, "sum"))


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = reduced(x, axes, "peak")
    shift = mapped(lambda _, v: tirx.Select(tirx.abs(v) < math.inf, v, like(v, 0)), peak)
    total = reduced(mapped(lambda f, v, s: f.exp(v - s), x, shift, cost=4), axes, "sum")
    return mapped(lambda f, t, s: f.log(t) + s, total, shift)


_FORMULAS: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "ReduceSum": lambda x, axes: _in_parts(x, axes, "sum"),
    "ReduceProd": lambda x, axes: _in_parts(x, axes, "product"),
    "ReduceMax": lambda x, axes: _in_parts(x, axes, "max"),
    "ReduceMin": lambda x, axes: _in_parts(x, axes, "min"),
    "ReduceL1": lambda x, axes: _in_parts(mapped(absolute, x), axes, "sum"),
    "ReduceSumSquare": lambda x, axes: _in_parts(square(x), axes, "sum"),
    "ReduceMean": _mean,
    "ReduceL2": lambda x, axes: mapped(lambda _, v: tirx.sqrt(v), _in_parts(square(x), axes, "sum")),
    "ReduceLogSum": lambda x, axes: mapped(lambda f, v: f.log(v), _in_parts(x, axes, "sum")),
    "ReduceLogSumExp": _log_sum_exp,
}


def _match_reduce(call: Call) -> Operation:
    call.accept(_TYPES[call.op])
    axes = call.setting("axes", 1, () if call.get("noop_with_empty_axes") else range(call.rank))
    return call.operation(axes=tuple(sorted({call.axis(axis) for axis in axes})))


def _match_global_pool(call: Call) -> Operation:
    call.accept(FLOATS)
    op = "ReduceMean" if call.op == "GlobalAveragePool" else "ReduceMax"
    return call.operation(op=op, axes=tuple(range(2, call.rank)))


def _define_reduce(operation: Operation, x: Tensor) -> Tensor:
    return reshape(_FORMULAS[operation.op](x, operation["axes"]), operation.outputs[0].shape)


def _match_arg(call: Call) -> Operation:
    call.accept(NUMBERS)
    axis = call.axis(call.get("axis", 0))
    require(fits_int32(call.type().shape[axis]))
    return call.operation(axis=axis, last=bool(call.get("select_last_index")))


def _position_of_extreme(x: Tensor, axis: int, combiner: Combiner, last: bool) -> Tensor:
    """As a scan that starts with the first element: a NaN wins there, and nowhere else."""
    position = Position(x.shape, "int32", axis)

    def comparable(_: LibraryFunctions, value: Value, at: Value) -> Value:
        ignored = tirx.And(is_nan(value), at > 0)
        return tirx.Select(ignored, like(value, neutral(combiner, x.dtype)), value)

    def candidate(_: LibraryFunctions, value: Value, best: Value, at: Value) -> Value:
        return tirx.Select(tirx.EQ(value, best), at, like(at, -1 if last else x.shape[axis]))

    best = reduced(mapped(comparable, x, position) if x.dtype in FLOATS else x, [axis], combiner)
    found = reduced(mapped(candidate, x, best, position, dtype="int32"), [axis], "max" if last else "min")
    return mapped(
        lambda _, at: tirx.Select(tirx.And(at > 0, at < like(at, x.shape[axis])), at, like(at, 0)), found
    )


def _define_arg(operation: Operation, x: Tensor) -> Tensor:
    combiner: Combiner = "max" if operation.op == "ArgMax" else "min"
    found = _position_of_extreme(x, operation["axis"], combiner, operation["last"])
    return reshape(
        mapped(lambda _, at: convert(at, "int64"), found, dtype="int64"), operation.outputs[0].shape
    )


def _match_hardmax(call: Call) -> Operation:
    call.accept(FLOAT32)
    require(call.opset >= 13)
    return call.operation(axis=call.axis(call.get("axis", -1)))


def _define_hardmax(operation: Operation, x: Tensor) -> Tensor:
    axis = operation["axis"]
    found, position = _position_of_extreme(x, axis, "max", last=False), Position(x.shape, "int32", axis)
    return mapped(
        lambda _, a, b: convert(convert(tirx.EQ(a, b), "uint8"), x.dtype), found, position, dtype=x.dtype
    )


def _match_vector_product(call: Call) -> Operation:
    call.accept(_WIDE, 0, 1)
    require(1 in (len(call.type(0).shape), len(call.type(1).shape)))
    return call.operation((0, 1))


def _define_vector_product(operation: Operation, left: Tensor, right: Tensor) -> Tensor:
    if right.rank > 1:
        left = reshape(left, (left.size, 1))
    products = mapped(lambda f, a, b: f.multiply(a, b), left, right)
    return reshape(reduced(products, [products.rank - min(right.rank, 2)], "sum"), operation.outputs[0].shape)


def _match_running_sum(call: Call) -> Operation:
    call.accept(_WIDE)
    (axis,) = map(call.axis, call.setting("axis", 1))
    require(typical(call.type().shape[axis] * call.type().size) <= _RUNNING_SUM_WORK)
    require(not is_open(call.type()) or call.type().dtype not in FLOATS)  # a signal may grow very long
    return call.operation(axis=axis, exclusive=bool(call.get("exclusive")), reverse=bool(call.get("reverse")))


def _define_running_sum(operation: Operation, x: Tensor) -> Tensor:
    """Each output sums its own masked copy of the row, which suits the short rows of position numbers."""
    axis = operation["axis"]
    rows = reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
    shape = replaced(rows.shape, axis, x.shape[axis])

    def masked(_: LibraryFunctions, value: Value, output: Value, term: Value) -> Value:
        lead = term - output if operation["reverse"] else output - term
        return tirx.Select(lead >= int(operation["exclusive"]), value, like(value, 0))

    terms = mapped(masked, rows, Position(shape, "int32", axis), Position(shape, "int32", axis + 1))
    return reshape(reduced(terms, [axis + 1], "sum"), x.shape)


MATCHERS: dict[str, Matcher] = {
    **dict.fromkeys(_TYPES, _match_reduce),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool"], _match_global_pool),
    **dict.fromkeys(["ArgMax", "ArgMin"], _match_arg),
    "Hardmax": _match_hardmax,
    "MatMul": _match_vector_product,
    "CumSum": _match_running_sum,
}
DEFINITIONS: dict[str, Definition] = {
    **dict.fromkeys(_TYPES, _define_reduce),
    **dict.fromkeys(["ArgMax", "ArgMin"], _define_arg),
    "Hardmax": _define_hardmax,
    "MatMul": _define_vector_product,
    "CumSum": _define_running_sum,
}
