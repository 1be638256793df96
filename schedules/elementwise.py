"""Elementwise operators as TIR expressions, on scalars and on vectors alike."""

from collections.abc import Callable, Sequence

from tvm import tirx

from slicewright.schedules.workloads import Epilogue, Operation

ELEMENTWISE: dict[str, Callable[..., tirx.Expr]] = {
    "Add": lambda _, a, b: a + b,
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
    "Div": lambda _, a, b: a / b,
    "Relu": lambda _, x: tirx.max(0.0, x),
    "Clip": lambda op, x: tirx.min(op["max"], tirx.max(op["min"], x)),
}

Bind = Callable[[tirx.Expr], tirx.Expr]


def apply(operation: Operation, operands: Sequence[tirx.Expr]) -> tirx.Expr:
    return ELEMENTWISE[operation.op](operation, *operands)


def apply_epilogue(
    epilogue: Epilogue, result: tirx.Expr, operands: Sequence[tirx.Expr], bind: Bind = lambda value: value
) -> tirx.Expr:
    """`operands` holds an expression of `result`'s type for each of the epilogue's. `bind` names a value."""
    values = [result, *operands]
    for operation in epilogue.operations:
        values.append(bind(apply(operation, [values[number] for number in operation.inputs])))
    return values[-1] if epilogue.operations else result
