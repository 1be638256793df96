"""Einsum becomes transposes, sums and products. Its operands are multiplied from left to right."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.graph import Node
from slicewright.schedules.workloads import Shape


class _Term(NamedTuple):
    tensor: str
    labels: str  # one for each axis


def lower_einsum(builder: Builder, node: Node) -> bool:
    """A diagonal, as in `ii->i`, is left to ONNX Runtime."""
    if node.op != "Einsum" or builder.dtype(node.inputs[0]) != "float32":
        return False
    if any(builder.shape(name) is None for name in node.inputs):
        return False
    shapes = [builder.graph.types[name].shape for name in node.inputs]
    given, result = _parse(node.attributes["equation"], shapes)
    if any(len(set(labels)) < len(labels) for labels in (*given, result)):
        return False
    writer = _Writer(builder, node.name)
    terms = list(map(_Term, node.inputs, given))
    wide = {label for term in terms for label, extent in writer.extents(term).items() if extent != 1}
    total, *others = (writer.without_broadcasts(term, wide) for term in terms)
    for number, term in enumerate(others, 1):
        total = writer.multiply(total, term, result + "".join(later.labels for later in others[number:]))
    builder.add(
        node.name, "Identity", [writer.arranged(writer.summed(total, result), result)], node.outputs[0]
    )
    return True


def _parse(equation: str, shapes: Sequence[Shape]) -> tuple[list[str], str]:
    """The labels of each operand and of the result. An ellipsis becomes labels that no equation has."""
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")
    written = left.split(",")
    counts = [
        len(shape) - len(labels.replace(".", "")) for labels, shape in zip(written, shapes, strict=True)
    ]
    spare = "".join(chr(256 + number) for number in range(max(counts)))
    if not arrow:
        right = "." + "".join(sorted(x for x, n in Counter(left).items() if n == 1 and x.isalpha()))
    given = [labels.replace(".", spare[len(spare) - n :]) for labels, n in zip(written, counts, strict=True)]
    return given, right.replace(".", spare)


def _among(labels: str, others: Collection[str], wanted: bool = True) -> str:
    return "".join(label for label in dict.fromkeys(labels) if (label in others) == wanted)


class _Writer:
    def __init__(self, builder: Builder, name: str) -> None:
        self._builder, self._name = builder, name

    def extents(self, term: _Term) -> dict[str, int]:
        return dict(zip(term.labels, self._builder.graph.types[term.tensor].shape, strict=True))

    def _reshape(self, tensor: str, shape: Sequence[int]) -> str:
        return self._builder.reshape(f"{self._name}/reshape", tensor, shape)

    def without_broadcasts(self, term: _Term, wide: Collection[str]) -> _Term:
        kept = {label: n for label, n in self.extents(term).items() if n != 1 or label not in wide}
        return _Term(self._reshape(term.tensor, list(kept.values())), "".join(kept))

    def summed(self, term: _Term, kept: str) -> _Term:
        if axes := [axis for axis, label in enumerate(term.labels) if label not in kept]:
            operands = [term.tensor, self._builder.integers(self._name, axes)]
            total = self._builder.add(f"{self._name}/sum", "ReduceSum", operands, keepdims=0)
            return _Term(total, _among(term.labels, kept))
        return term

    def arranged(self, term: _Term, groups: Sequence[str]) -> str:
        """With an axis for each group of labels. One that the term lacks has an extent of 1."""
        tensor, extents = term.tensor, self.extents(term)
        order = [term.labels.index(label) for label in "".join(groups) if label in extents]
        if order != sorted(order):
            tensor = self._builder.add(f"{self._name}/transpose", "Transpose", [tensor], perm=order)
        return self._reshape(
            tensor, [math.prod(extents.get(label, 1) for label in group) for group in groups]
        )

    def multiply(self, left: _Term, right: _Term, kept: str) -> _Term:
        """Sums over the labels that are not `kept`, and leaves the others nearly in its order."""
        left, right = self.summed(left, kept + right.labels), self.summed(right, kept + left.labels)
        outer = _among(kept, left.labels + right.labels)
        if not _among(left.labels, kept, False):
            operands = [self.arranged(term, outer) for term in (left, right)]
            return _Term(self._builder.add(self._name, "Mul", operands), outer)
        # Weights go on the right, and otherwise the factor that has the result's last axis.
        left, right = sorted(
            (left, right), key=lambda x: (x.tensor in self._builder.graph.constants, outer[-1:] in x.labels)
        )
        depth, batch = _among(left.labels, kept, False), _among(_among(outer, left.labels), right.labels)
        rows, columns = _among(outer, right.labels, False), _among(outer, left.labels, False)
        operands = [
            self.arranged(left, [*batch, *([rows] if batch or not rows else rows), depth]),
            self.arranged(right, [*batch, depth, columns]),
        ]
        extents, labels = self.extents(right) | self.extents(left), batch + rows + columns
        product = self._builder.add(self._name, "MatMul", operands)
        return _Term(self._reshape(product, [extents[label] for label in labels]), labels)
