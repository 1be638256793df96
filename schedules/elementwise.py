"""Elementwise operators as TIR expressions, on scalars and on vectors alike.

An entry of `ELEMENTWISE` takes the functions to use, the operation, and operands with equal lanes.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from tvm import tirx

from slicewright.schedules.operators.functions import (
    Arithmetic,
    Bind,
    InlineFunctions,
    Value,
    at_least,
    at_most,
    convert,
    dtype_of,
    is_nan,
    like,
)
from slicewright.schedules.operators.functions import LibraryFunctions as Functions
from slicewright.schedules.workloads import Epilogue, Operation


def _is_float(x: Value) -> bool:
    return "float" in dtype_of(x)


def _negate(f: Functions, x: Value) -> Value:
    return x * like(x, -1) if _is_float(x) else f.subtract(like(x, 0), x)


def absolute(f: Functions, x: Value) -> Value:
    return tirx.abs(x) if _is_float(x) else tirx.Select(x < like(x, 0), _negate(f, x), x)


def larger(a: Value, b: Value) -> Value:
    """NaN if either is."""
    return tirx.Select(tirx.Or(a > b, is_nan(a)) if _is_float(a) else a > b, a, b)


def smaller(a: Value, b: Value) -> Value:
    return tirx.Select(tirx.Or(a < b, is_nan(a)) if _is_float(a) else a < b, a, b)


def combiner(f: Functions, name: str) -> Arithmetic:
    """How a reduction joins two values."""
    return {"sum": f.add, "product": f.multiply, "max": larger, "min": smaller, "peak": tirx.max}[name]


def _clip(f: Functions, x: Value, low: float, high: float) -> Value:
    if not _is_float(x):
        limits = np.iinfo(dtype_of(x))
        low = -math.inf if low <= limits.min else low
        high = math.inf if high >= limits.max else high
    x = f.let(x) if low == -math.inf else f.let(at_least(f.let(x), low))
    return x if high == math.inf else at_most(x, high)


def _divide(f: Functions, a: Value, b: Value) -> Value:
    """Integers truncate. The two divisors that can trap, 0 and -1, never reach the instruction."""
    if _is_float(a):
        return a / b
    by_zero = f.let(tirx.EQ(b, like(b, 0)))
    if dtype_of(a).startswith("uint"):
        return tirx.Select(by_zero, b, tirx.Div(a, tirx.Select(by_zero, like(b, 1), b)))
    traps = f.let(tirx.Or(by_zero, tirx.EQ(b, like(b, -1))))
    return tirx.Select(traps, f.multiply(a, b), tirx.Div(a, tirx.Select(traps, like(b, 1), b)))


def _modulo(f: Functions, op: Operation, a: Value, b: Value) -> Value:
    rest = f.let(f.subtract(a, f.multiply(_divide(f, a, b), b)))
    if op["fmod"]:
        return rest
    zero = like(a, 0)
    opposed = tirx.Or(tirx.And(rest < zero, b > zero), tirx.And(rest > zero, b < zero))
    return tirx.Select(opposed, f.add(rest, b), rest)


def has_short_power(exponent: float) -> bool:
    """Whether a few products and square roots give this power."""
    return float(exponent * 4).is_integer() and abs(exponent) <= 8


def constant_power(f: Functions, x: Value, exponent: float) -> Value:
    if not has_short_power(exponent):
        return f.power(x, like(x, exponent))
    whole, quarters = divmod(int(abs(exponent) * 4), 4)
    x = f.let(x)
    factors = [x] * whole
    if quarters:
        root = f.let(tirx.sqrt(x))
        factors += [root] * (quarters // 2) + [tirx.sqrt(root)] * (quarters % 2)
    result = reduce(f.multiply, factors) if factors else like(x, 1)
    return like(x, 1) / result if exponent < 0 else result


def _power(f: Functions, op: Operation, x: Value, y: Value = None) -> Value:
    return constant_power(f, x, op["exponent"]) if y is None else f.power(x, y)


def _sigmoid(f: Functions, x: Value) -> Value:
    x = f.let(x)
    small = f.let(f.decay(_negate(f, tirx.abs(x))))
    return tirx.Select(x < 0.0, small, like(x, 1)) / (small + 1.0)


def _gate(x: Value, opening: Value) -> Value:
    """x times an `opening` that closes as x falls, so that -inf gives 0."""
    return at_least(x, float(np.finfo(np.float32).min)) * opening


def _gelu(f: Functions, op: Operation, x: Value) -> Value:
    if dict(op.attributes).get("approximate") != "tanh":
        return f.gelu(x)
    slope = 2 * math.sqrt(2 / math.pi)
    return _gate(x, _sigmoid(f, x * (x * x * (0.044715 * slope) + slope)))


def _mish(f: Functions, _: Operation, x: Value) -> Value:
    grown = f.let(f.exp(at_most(x, 20)))
    square_less_one = f.let(grown * (grown + 2.0))
    return _gate(x, square_less_one / (square_less_one + 2.0))


def _elu(f: Functions, x: Value, alpha: float, width: float = 1.0) -> Value:
    return tirx.Select(x < 0.0, f.decay_minus_one(at_most(x, 0) / width) * alpha, x)


def _sign(x: Value) -> Value:
    zero = like(x, 0)
    below = x if dtype_of(x).startswith("uint") else tirx.Select(x < zero, like(x, -1), x)
    return tirx.Select(x > zero, like(x, 1), below)


def _is_infinite(f: Functions, op: Operation, x: Value) -> Value:
    above = tirx.EQ(x, like(x, math.inf if op["detect_positive"] else math.nan))
    return tirx.Or(above, tirx.EQ(x, like(x, -math.inf if op["detect_negative"] else math.nan)))


def _cast(f: Functions, op: Operation, x: Value) -> Value:
    target = op.outputs[0].dtype
    if op["source"] == "float16":
        x = f.let(f.from_half(x))
    if dtype_of(x) == "bool":
        x = convert(x, "uint8")
    if target == "bool":
        return tirx.Not(tirx.EQ(x, like(x, 0)))
    if target == "float16":
        return f.to_half(convert(x, "float32"))
    if _is_float(x) and "int" in target:
        # LLVM leaves a conversion that overflows undefined. This gives what x86 does.
        wide = "int32" if np.can_cast(target, "int32") else "int64"
        lowest = np.iinfo(wide).min
        x = convert(tirx.Select(tirx.abs(x) < like(x, -lowest), x, like(x, lowest)), wide)
    return convert(x, target)


def _chain(f: Functions, combine: Arithmetic, operands: Sequence[Value]) -> Value:
    return reduce(lambda a, b: f.let(combine(a, b)), operands)


def _equal(a: Value, b: Value) -> Value:
    return tirx.EQ(convert(a, "uint8"), convert(b, "uint8")) if dtype_of(a) == "bool" else tirx.EQ(a, b)


ELEMENTWISE: dict[str, Callable[..., Value]] = {
    "Add": lambda f, op, a, b: f.add(a, b),
    "Sub": lambda f, op, a, b: f.subtract(a, b),
    "Mul": lambda f, op, a, b: f.multiply(a, b),
    "Div": lambda f, op, a, b: _divide(f, a, b),
    "Mod": _modulo,
    "Pow": _power,
    "Sum": lambda f, op, *xs: _chain(f, f.add, xs),
    "Mean": lambda f, op, *xs: _chain(f, f.add, xs) / like(xs[0], len(xs)),
    "Max": lambda f, op, *xs: _chain(f, larger, xs),
    "Min": lambda f, op, *xs: _chain(f, smaller, xs),
    "Neg": lambda f, op, x: _negate(f, x),
    "Abs": lambda f, op, x: absolute(f, x),
    "Sign": lambda f, op, x: _sign(x),
    "Reciprocal": lambda f, op, x: like(x, 1) / x,
    "Sqrt": lambda f, op, x: tirx.sqrt(x),
    "Floor": lambda f, op, x: tirx.floor(x),
    "Ceil": lambda f, op, x: tirx.ceil(x),
    "Round": lambda f, op, x: tirx.nearbyint(x),
    "Exp": lambda f, op, x: f.exp(x),
    "Log": lambda f, op, x: f.log(x),
    "Erf": lambda f, op, x: f.erf(x),
    "Sin": lambda f, op, x: f.sin(x),
    "Cos": lambda f, op, x: f.cos(x),
    "Tanh": lambda f, op, x: f.tanh(x),
    "Relu": lambda f, op, x: at_least(x, 0),
    "Clip": lambda f, op, x: _clip(f, x, op["min"], op["max"]),
    "LeakyRelu": lambda f, op, x: tirx.Select(x < 0.0, x * op["alpha"], x),
    "PRelu": lambda f, op, x, slope: tirx.Select(x < like(x, 0), f.multiply(x, slope), x),
    "ThresholdedRelu": lambda f, op, x: tirx.Select(x > op["alpha"], x, like(x, 0)),
    "Elu": lambda f, op, x: _elu(f, x, op["alpha"]),
    "Celu": lambda f, op, x: _elu(f, x, op["alpha"], width=op["alpha"]),
    "Selu": lambda f, op, x: _elu(f, x, op["alpha"]) * op["gamma"],
    "Sigmoid": lambda f, op, x: _sigmoid(f, x),
    "Swish": lambda f, op, x: x * _sigmoid(f, x * op["alpha"]),
    "HardSigmoid": lambda f, op, x: _clip(f, x * op["alpha"] + op["beta"], 0, 1),
    "HardSwish": lambda f, op, x: at_least(x, -3) * _clip(f, (x + 3.0) * (1 / 6), 0, 1),
    "Gelu": _gelu,
    "Mish": _mish,
    "Softplus": lambda f, op, x: at_least(x, 0) + f.log_one_plus(f.let(f.decay(_negate(f, tirx.abs(x))))),
    "Softsign": lambda f, op, x: x / (tirx.abs(x) + 1.0),
    "Equal": lambda f, op, a, b: _equal(a, b),
    "Less": lambda f, op, a, b: tirx.LT(a, b),
    "LessOrEqual": lambda f, op, a, b: tirx.LE(a, b),
    "Greater": lambda f, op, a, b: tirx.GT(a, b),
    "GreaterOrEqual": lambda f, op, a, b: tirx.GE(a, b),
    "IsNaN": lambda f, op, x: is_nan(x),
    "IsInf": _is_infinite,
    "Not": lambda f, op, x: tirx.Not(x),
    "And": lambda f, op, a, b: tirx.And(a, b),
    "Or": lambda f, op, a, b: tirx.Or(a, b),
    "Xor": lambda f, op, a, b: tirx.Not(_equal(a, b)),
    "BitwiseNot": lambda f, op, x: ~x,
    "BitwiseAnd": lambda f, op, a, b: a & b,
    "BitwiseOr": lambda f, op, a, b: a | b,
    "BitwiseXor": lambda f, op, a, b: a ^ b,
    "Where": lambda f, op, condition, a, b: tirx.Select(condition, a, b),
    "Cast": _cast,
}


def apply(operation: Operation, operands: Sequence[Value], bind: Bind | None = None) -> Value:
    """With `bind`, which names a value, this is inline CPU code. Without, it calls the device's library."""
    functions = Functions() if bind is None else InlineFunctions(bind)
    return ELEMENTWISE[operation.op](functions, operation, *map(functions.let, operands))


def apply_epilogue(
    epilogue: Epilogue, result: Value, operands: Sequence[Value], bind: Bind | None = None
) -> Value:
    """`operands` has an expression of `result`'s type for each of the epilogue's. `apply` explains `bind`."""
    name = (Functions() if bind is None else InlineFunctions(bind)).let
    values = [name(result), *operands]
    for operation in epilogue.operations:
        values.append(name(apply(operation, [values[number] for number in operation.inputs], bind)))
    return values[-1] if epilogue.operations else values[0]
