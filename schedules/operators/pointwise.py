"""Operators in which an output element depends on one element of each operand."""

import math
from collections.abc import Collection

import numpy as np
from tvm import tirx

from slicewright.schedules.elementwise import ELEMENTWISE, has_short_power
from slicewright.schedules.operators.functions import LibraryFunctions, Value, convert, like
from slicewright.schedules.operators.rule import (
    FLOAT32,
    FLOATS,
    INTEGERS,
    NUMBERS,
    STORABLE,
    Call,
    Definition,
    Matcher,
    require,
)
from slicewright.schedules.operators.tensors import Tensor, along, mapped
from slicewright.schedules.workloads import Operation, broadcast

_COSTLY = "Exp Log Erf Sin Cos Tanh Elu Celu Selu Sigmoid Swish Gelu Mish Softplus"
_TYPES: dict[str, Collection[str]] = {
    **dict.fromkeys(_COSTLY.split(), FLOAT32),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "HardSigmoid", "HardSwish", "Softsign"], FLOAT32),
    **dict.fromkeys(["Mean", "Reciprocal", "Sqrt", "Floor", "Ceil", "Round", "IsNaN", "IsInf"], FLOATS),
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Sum", "Max", "Min", "Neg", "Abs", "Sign"], NUMBERS),
    **dict.fromkeys(["Relu", "PRelu", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"], NUMBERS),
    **dict.fromkeys(["Mod", "BitwiseNot", "BitwiseAnd", "BitwiseOr", "BitwiseXor"], INTEGERS),
    **dict.fromkeys(["Not", "And", "Or", "Xor"], ("bool",)),
    "Equal": NUMBERS | {"bool"},
}
_DEFAULTS: dict[str, dict[str, object]] = {
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 1.0},
    "Elu": {"alpha": 1.0},
    "Celu": {"alpha": 1.0},
    "Selu": {"alpha": 1.6732632, "gamma": 1.050701},
    "Swish": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Gelu": {"approximate": "none"},
    "Mod": {"fmod": 0},
    "IsInf": {"detect_negative": 1, "detect_positive": 1},
}


def _match_plain(call: Call) -> Operation:
    positions = range(len(call.inputs))
    call.accept(_TYPES[call.op], *positions)
    require(len({call.type(position).dtype for position in positions}) == 1)
    require(broadcast(*(call.type(p).shape for p in positions)) == call.outputs[0].shape)
    attributes = {name: call.get(name, default) for name, default in _DEFAULTS.get(call.op, {}).items()}
    require(call.op != "Celu" or attributes["alpha"] > 0)
    return call.operation(positions, **attributes)


def _match_clip(call: Call) -> Operation:
    call.accept(NUMBERS)
    (low,), (high,) = call.setting("min", 1, [-math.inf]), call.setting("max", 2, [math.inf])
    require(float(low) == low and float(high) == high)
    return call.operation(min=float(low), max=float(high))


def _match_power(call: Call) -> Operation:
    exponent = call.constants[1]
    if exponent is None or exponent.size != 1 or call.type().shape != call.outputs[0].shape:
        call.accept(FLOAT32, 0, 1)
        return call.operation((0, 1))
    value = float(exponent.item())
    if has_short_power(value):
        call.accept(NUMBERS if value >= 0 and value.is_integer() else FLOATS)
    else:
        call.accept(FLOAT32)
        require(exponent.dtype == np.float32 or abs(value) < 2**24)
    return call.operation(exponent=value)


def _match_cast(call: Call) -> Operation:
    source, target = call.type().dtype, call.outputs[0].dtype
    if source == target:
        return call.operation(op="Reshape")
    call.accept(STORABLE - {"uint64"})
    require(target != "uint64")
    return call.operation(op="Cast", source=source)


def _define_elementwise(operation: Operation, *operands: Tensor) -> Tensor:
    def function(functions: LibraryFunctions, *elements: Value) -> Value:
        return ELEMENTWISE[operation.op](functions, operation, *elements)

    cost = 4 if operation.op in (*_COSTLY.split(), "Pow") else 1
    return mapped(function, *operands, dtype=operation.outputs[0].dtype, cost=cost)


def _match_batch_normalization(call: Call) -> Operation:
    call.accept(FLOAT32, *range(5))
    require(len(call.outputs) == 1 and not call.get("training_mode") and call.rank > 1)
    require(all(call.type(position).shape == call.type().shape[1:2] for position in range(1, 5)))
    return call.operation(range(5), epsilon=call.get("epsilon", 1e-5))


def _define_batch_normalization(operation: Operation, x: Tensor, *parameters: Tensor) -> Tensor:
    scale, bias, mean, variance = (along(parameter, 1, x.rank) for parameter in parameters)
    factor = mapped(lambda _, s, v: s / tirx.sqrt(v + operation["epsilon"]), scale, variance)
    return mapped(lambda _, v, m, k, b: (v - m) * k + b, x, mean, factor, bias)


def _match_quantization(call: Call) -> Operation:
    real, whole = call.type(), call.outputs[0]
    if call.op == "DequantizeLinear":
        real, whole = whole, real
    require(
        whole.dtype in ("int8", "uint8", "int16", "uint16")
        or (whole is call.type() and whole.dtype == "int32")
    )
    require(real.dtype == call.type(1).dtype == "float32" and call.get("precision", 0) in (0, 1))
    require(not call.get("block_size"))
    positions = (0, 1, 2) if call.has(2) else (0, 1)
    if all(call.type(position).size == 1 for position in positions[1:]):
        return call.operation(positions, axis=None)
    axis = call.axis(call.get("axis", 1))
    require(all(call.type(position).shape == (real.shape[axis],) for position in positions[1:]))
    return call.operation(positions, axis=axis)


def _define_quantization(operation: Operation, x: Tensor, *parameters: Tensor) -> Tensor:
    dtype = operation.outputs[0].dtype

    def quantize(f: LibraryFunctions, value: Value, scale: Value, zero: Value = None) -> Value:
        steps = tirx.nearbyint(value / scale)
        steps = f.let(steps if zero is None else steps + convert(zero, "float32"))
        low, high = like(steps, np.iinfo(dtype).min), like(steps, np.iinfo(dtype).max)
        steps = f.let(tirx.Select(steps > low, steps, low))  # also replaces a NaN
        return convert(convert(tirx.Select(steps < high, steps, high), "int32"), dtype)

    def dequantize(f: LibraryFunctions, value: Value, scale: Value, zero: Value = None) -> Value:
        steps = value if zero is None else f.subtract(convert(value, "int32"), convert(zero, "int32"))
        return convert(steps, "float32") * scale

    aligned = [along(parameter, operation["axis"] or 0, x.rank) for parameter in parameters]
    return mapped(quantize if operation.op == "QuantizeLinear" else dequantize, x, *aligned, dtype=dtype)


MATCHERS: dict[str, Matcher] = {
    **dict.fromkeys(_TYPES, _match_plain),
    "Clip": _match_clip,
    "Pow": _match_power,
    "Cast": _match_cast,
    "CastLike": _match_cast,
    "Where": lambda call: call.operation((0, 1, 2)),
    "BatchNormalization": _match_batch_normalization,
    "QuantizeLinear": _match_quantization,
    "DequantizeLinear": _match_quantization,
}
DEFINITIONS: dict[str, Definition] = {
    **dict.fromkeys(ELEMENTWISE, _define_elementwise),
    "BatchNormalization": _define_batch_normalization,
    "QuantizeLinear": _define_quantization,
    "DequantizeLinear": _define_quantization,
}
