"""Turns the float32 layers after a product into the epilogue of an integer kernel.

Scales and shifts are multiplied out as far as the next rounding or curve. They become operands, so that
layers which differ only in those share a kernel and a tuning record.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.quantisation import constant_steps
from slicewright.pipeline.ir.read import ModelView
from slicewright.schedules.cpu.integer.output import ROUNDER
from slicewright.schedules.workloads import Epilogue, Operation, TensorType

Kind = Literal["scalar", "channel", "full"]
# The kernel's result, an operand by name, or an operation by its position.
Known = tuple[Literal["result", "operand", "operation"], Any]
Factor = Any  # a number, or an array with one for each channel


@dataclass(frozen=True)
class _Real:
    """`clip(sum(factor * term) + shift, low, high)`, which no operation computes yet."""

    terms: Mapping[Known, Factor] = field(default_factory=dict)
    shift: Factor = 0.0
    low: float = -math.inf
    high: float = math.inf

    @property
    def bounded(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)

    def clipped(self, low: float, high: float) -> "_Real":
        return replace(self, low=min(max(self.low, low), high), high=min(max(self.high, low), high))


class Requantiser:
    """`store` names a new constant. The channels lie along `axis`."""

    def __init__(self, model: ModelView, store: Callable[[np.ndarray], str], axis: int) -> None:
        self._model, self._store, self._axis = model, store, axis
        self._values: dict[str, _Real] = {}
        self._operands: dict[str, Kind] = {}
        self._operations: list[tuple[Operation, tuple[Known, ...]]] = []

    def write(
        self, anchor: Layer, scale: Factor, scaled_by: Sequence[str], others: Sequence[Layer]
    ) -> tuple[Epilogue, list[str]]:
        """The epilogue and its operands. The sums times `scale` and the tensors `scaled_by` are real."""
        result: Known = ("result", 0)
        for name in scaled_by:
            result = self._emit("Mul", result, self._operand(name, "scalar"))
        for layer in (x for x in others if x.ops == ["DequantizeLinear"] and not self._follows(x, others)):
            self._add(layer)
        epilogue: Epilogue = getattr(anchor.workload, "epilogue")  # noqa: B009
        names = anchor.inputs[len(anchor.inputs) - len(epilogue.operands) :]
        values = [_Real({result: scale}), *map(self._real, names)]
        for operation in epilogue.operations:
            values.append(self._apply(operation, [values[number] for number in operation.inputs]))
        last = self._values[anchor.outputs[0]] = values[-1] if epilogue.operations else values[0]
        for layer in (x for x in others if x.outputs[0] not in self._values):
            last = self._add(layer, final=layer is others[-1])
        self._known(last)
        return self._epilogue(), list(self._operands)

    def _follows(self, layer: Layer, others: Sequence[Layer]) -> bool:
        return any(layer.inputs[0] in other.outputs for other in others)

    def _add(self, layer: Layer, final: bool = False) -> _Real:
        (operation,), steps = layer.operations, None
        if operation.op in ("QuantizeLinear", "DequantizeLinear"):
            steps = constant_steps(self._model, layer)
        operands = [self._real(layer.inputs[number]) for number in operation.inputs[: 1 if steps else None]]
        if steps is None:
            value = self._apply(operation, operands)
        elif operation.op == "DequantizeLinear":
            value = self._times(self._sum(operands[0], _Real(shift=-steps[1])), steps[0])
        else:
            value = self._quantised(operands[0], *steps, operation.outputs[0].dtype, final)
        self._values[layer.outputs[0]] = value
        return value

    def _quantised(self, x: _Real, scale: float, zero: int, dtype: str, final: bool) -> _Real:
        limits = np.iinfo(dtype)
        x = self._times(x, 1 / scale).clipped(limits.min - zero, limits.max - zero)
        clamped = self._emit("Clamp", self._linear(x), self._constant(x.low), self._constant(x.high))
        if not final:
            return _Real({self._emit("Round", clamped): 1.0}, zero)
        narrow = Operation("Narrow", (), (TensorType((), dtype),), (("odd", zero % 2),))
        return _Real({self._emit(narrow, clamped, self._constant(ROUNDER + zero - zero % 2)): 1.0})

    def _apply(self, operation: Operation, operands: Sequence[_Real]) -> _Real:
        match operation.op, operands:
            case "Relu", [x]:
                return x.clipped(0, math.inf)
            case "Clip", [x]:
                return x.clipped(operation["min"], operation["max"])
            case "Add", [a, b]:
                return self._sum(a, b)
            case "Sub", [a, b]:
                return self._sum(a, self._times(b, -1.0))
            case ("Mul", [x, factor]) | ("Mul", [factor, x]) if not factor.terms and not factor.bounded:
                return self._times(x, factor.shift)
            case "Div", [x, factor] if not factor.terms and not factor.bounded and np.all(factor.shift):
                return self._times(x, 1 / factor.shift)
        plain = replace(operation, outputs=(TensorType(()),))
        return _Real({self._emit(plain, *map(self._known, operands)): 1.0})

    def _sum(self, a: _Real, b: _Real) -> _Real:
        a, b = (_Real({self._known(x): 1.0}) if x.bounded else x for x in (a, b))
        terms = {term: a.terms.get(term, 0) + b.terms.get(term, 0) for term in (*a.terms, *b.terms)}
        return _Real(terms, a.shift + b.shift)

    def _times(self, x: _Real, factor: Factor) -> _Real:
        if x.bounded and not (np.ndim(factor) == 0 and factor > 0):
            x = _Real({self._known(x): 1.0})
        bounds = (x.low * factor, x.high * factor) if x.bounded else ()
        return _Real({term: own * factor for term, own in x.terms.items()}, x.shift * factor, *bounds)

    def _real(self, name: str) -> _Real:
        if name in self._values:
            return self._values[name]
        constant = self._model.constants.get(name)
        if constant is not None and constant.size == 1:
            return _Real(shift=float(constant.item()))
        if constant is not None and constant.size == constant.shape[max(self._axis, -constant.ndim)]:
            return _Real(shift=constant.ravel().astype(np.float64))
        return _Real({self._operand(name, "full"): 1.0})

    def _known(self, x: _Real) -> Known:
        """Emits what computes it."""
        if not x.bounded:
            return self._linear(x)
        return self._emit(
            Operation("Clip", (), (TensorType(()),), (("max", x.high), ("min", x.low))), self._linear(x)
        )

    def _linear(self, x: _Real) -> Known:
        """The same without its bounds."""
        terms = list(x.terms.items())
        if len(terms) == 1 and np.all(terms[0][1] == 1) and not np.any(x.shift):
            return terms[0][0]
        total = self._constant(x.shift)
        for term, factor in terms:
            total = self._emit("MultiplyAdd", term, self._constant(factor), total)
        return total

    def _constant(self, values: Factor) -> Known:
        array = np.asarray(values, np.float32)
        return self._operand(self._store(array), "channel" if array.size > 1 else "scalar")

    def _operand(self, name: str, kind: Kind) -> Known:
        self._operands[name] = kind
        return "operand", name

    def _emit(self, operation: Operation | str, *operands: Known) -> Known:
        step = Operation(operation, (), (TensorType(()),)) if isinstance(operation, str) else operation
        self._operations.append((step, operands))
        return "operation", len(self._operations) - 1

    def _epilogue(self) -> Epilogue:
        known: list[Known] = [("result", 0), *(("operand", name) for name in self._operands)]
        known += [("operation", position) for position in range(len(self._operations))]
        operations = (replace(step, inputs=tuple(map(known.index, x))) for step, x in self._operations)
        return Epilogue(tuple(self._operands.values()), tuple(operations))
