"""Describes what happens to attention's scores between the first product and the second."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.passes.fusing import MOST_NODES
from slicewright.schedules.composites import Attention, Matrices, Triangle
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.workloads import Operation, Shape

_LARGEST_SCALE = 1e6  # a scale up to this, or down to its inverse, can move without causing an overflow
_RISING = ("Add", "Sum", "Where", "Max", "Min", "Clip", "Tanh", "Sub")  # a Sub only in its first operand


def operands_of(layer: Layer) -> list[str]:
    """Of a layer with one operation, in that operation's order."""
    return [layer.inputs[number] for number in layer.operations[0].inputs]


def scalar(model: ModelView, name: str) -> float | None:
    constant = model.constants.get(name)
    return float(constant.item()) if constant is not None and constant.size == 1 else None


def scaling(model: ModelView, layer: Layer) -> tuple[str, float] | None:
    """The tensor that the layer scales, and by how much, if that is a moderate positive constant."""
    if layer.ops not in (["Mul"], ["Div"]):
        return None
    source, factor = operands_of(layer)
    if layer.ops == ["Mul"] and source in model.constants:
        source, factor = factor, source
    number = scalar(model, factor)
    if number is None or not 1 / _LARGEST_SCALE <= number <= _LARGEST_SCALE:
        return None
    same = model.types[source] == model.types[layer.outputs[0]]
    return (source, number if layer.ops == ["Mul"] else 1 / number) if same else None


def regroups_batch(model: ModelView, layer: Layer) -> bool:
    """Whether it is a Reshape that leaves the last two axes alone."""
    if layer.ops != ["Reshape"]:
        return False
    before, after = (model.types[name].shape for name in (layer.inputs[0], layer.outputs[0]))
    return len(after) > 1 and before[-2:] == after[-2:]


class Scores:
    """`path` leads from the first product to the softmax, and `guard` is the Where after that, if any.

    The layers that make a mask for this attention alone are added to `inside`, so that it is never stored.
    """

    def __init__(
        self,
        model: ModelView,
        path: list[Layer],
        softmax: Layer,
        guard: Layer | None,
        inside: set[Layer],
        operand: Callable[[str, Shape], Matrices],
    ) -> None:
        self._model, self._path, self._softmax, self._guard = model, path, softmax, guard
        self._inside, self._operand = inside, operand
        self._operands: list[Matrices | Triangle] = []
        self._operations: list[Operation] = []
        # While both lists grow, operation i has the value -1 - i.
        self._values: dict[tuple[str, Shape], int] = {}

    def describe(self, attention: Attention) -> Attention:
        model, (product, *steps) = self._model, self._path
        condition = operands_of(self._guard)[0] if self._guard else ""
        drops_nan = model.makers.get(condition) in self._inside
        row_test = self._row_test(condition) if condition and not drops_nan else None
        self._take_masks()
        scale, score, name, rising = attention.scale, 0, product.outputs[0], True
        for layer in steps:
            batch = self._batch(layer)
            if score == 0 and (found := scaling(model, layer)):
                scale *= found[1]
            elif layer.ops != ["Reshape"]:
                self._values[name, batch] = score
                score = self._add(layer.operations[0], operands_of(layer), batch)
                subtracted = layer.ops == ["Sub"] and operands_of(layer)[1] == name
                rising &= bool(scaling(model, layer)) or (layer.ops[0] in _RISING and not subtracted)
            name = layer.outputs[0]
        dropped = None
        if row_test:
            dropped = self._add(*row_test, self._batch(self._softmax))
        elif condition and not drops_nan:
            dropped = self._value(condition, self._batch(self._softmax))
        return replace(
            attention,
            scale=scale,
            operands=tuple(self._operands),
            operations=tuple(replace(x, inputs=tuple(map(self._number, x.inputs))) for x in self._operations),
            result=self._number(score),
            rising=rising,
            dropped=None if dropped is None else self._number(dropped),
            drops_nan=drops_nan,
        )

    def _batch(self, layer: Layer) -> Shape:
        return self._model.types[layer.outputs[0]].shape[:-2]

    def _number(self, value: int) -> int:
        return value if value >= 0 else len(self._operands) - value

    def _row_test(self, condition: str) -> tuple[Operation, list[str]] | None:
        """`max(mask) <= limit` along the keys, as the comparison that must hold at every key."""
        model = self._model
        test = model.makers.get(condition)
        if not test or test.ops != ["LessOrEqual"] or model.only_reader(test) is not self._guard:
            return None
        largest, limit = operands_of(test)
        peak = model.makers.get(largest)
        if not peak or peak.ops != ["ReduceMax"] or model.only_reader(peak) is not test:
            return None
        mask, keys = model.types[peak.inputs[0]].shape, model.types[self._softmax.outputs[0]].shape[-1]
        if scalar(model, limit) is None or mask != (*model.types[largest].shape[:-1], keys):
            return None
        self._inside.update((test, peak))
        return test.operations[0], [peak.inputs[0], limit]

    def _take_masks(self) -> None:
        model = self._model
        waiting = [name for layer in self._path[1:] for name in layer.inputs]
        most = len(self._inside) + MOST_NODES
        while waiting and len(self._inside) < most:
            layer, shape = model.makers.get(name := waiting.pop(0)), model.types[name].shape
            if not layer or layer in self._inside or len(shape) < 2 or 1 in shape[-2:]:
                continue
            readers = model.readers[name]
            for_scores = readers <= self._inside and not any(x and x.ops == [] for x in readers)
            computable = self._only_broadcasts(layer) or self._filled_triangle(layer)
            if for_scores and (computable or set(layer.ops or [""]) <= ELEMENTWISE.keys()):
                self._inside.add(layer)
                waiting += layer.inputs

    def _only_broadcasts(self, layer: Layer) -> bool:
        if layer.ops != ["Reshape"]:
            return layer.ops == ["Expand"]
        before, after = (self._model.types[name].shape for name in (layer.inputs[0], layer.outputs[0]))
        return after == (1,) * (len(after) - len(before)) + before

    def _filled_triangle(self, layer: Layer) -> Triangle | None:
        """A Trilu of one number, which is how PyTorch makes a causal mask of an open length."""
        filled = self._model.makers.get(layer.inputs[0]) if layer.ops == ["Trilu"] else None
        number = scalar(self._model, filled.inputs[0]) if filled and filled.ops == ["Expand"] else None
        if number is None:
            return None
        (operation,) = layer.operations
        diagonal, dtype = operation["k"], operation.outputs[0].dtype
        return (
            Triangle(diagonal - 1, 0, number, dtype)
            if operation["upper"]
            else Triangle(diagonal, number, 0, dtype)
        )

    def _value(self, name: str, batch: Shape) -> int:
        if (name, batch) not in self._values:
            layer = self._model.makers.get(name)
            if layer is None or layer not in self._inside:
                self._operands.append(
                    _triangle(self._model.constants.get(name)) or self._operand(name, batch)
                )
                value = len(self._operands)
            elif triangle := self._filled_triangle(layer):
                self._operands.append(triangle)
                value = len(self._operands)
            elif self._only_broadcasts(layer):
                value = self._value(layer.inputs[0], batch)
            else:
                value = self._add(layer.operations[0], operands_of(layer), batch)
            self._values[name, batch] = value
        return self._values[name, batch]

    def _add(self, operation: Operation, names: Iterable[str], batch: Shape) -> int:
        inputs = tuple(self._value(name, batch) for name in names)
        self._operations.append(replace(operation, inputs=inputs))
        return -len(self._operations)


def _triangle(constant: np.ndarray | None) -> Triangle | None:
    if constant is None or constant.ndim < 2 or 1 in constant.shape[-2:] or constant.dtype == np.float16:
        return None
    rows, columns = constant.shape[-2:]
    first = constant[(0,) * (constant.ndim - 2)]
    seen, hidden = first[-1, 0], first[0, -1]
    offset = int((first[0] == seen).sum()) - 1
    if not (constant == np.where(np.tri(rows, columns, offset, bool), seen, hidden)).all():
        return None
    return Triangle(offset, seen.item(), hidden.item(), constant.dtype.name)
