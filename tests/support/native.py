"""Builds one model out of many cases, so that they share a compile, and runs it on our CPU kernels alone."""

from dataclasses import dataclass

import numpy as np
from support.models import make_model, node

import slicewright
from slicewright.pipeline.runtime.loaded import LoadedBundle


@dataclass
class Fed:
    """An operand that is an input of the model. `shape` may name open sizes."""

    array: np.ndarray
    shape: list | None = None


class Cases:
    def __init__(self):
        self.nodes, self.inputs, self.weights, self.shapes, self.outputs = [], {}, {}, {}, []

    def name(self, operand):
        """An array is a constant, a string names a tensor, and None is omitted."""
        if operand is None or isinstance(operand, str):
            return operand or ""
        name = f"t{len(self.inputs) + len(self.weights)}"
        if not isinstance(operand, Fed):
            self.weights[name] = operand
            return name
        self.inputs[name], self.shapes[name] = operand.array, operand.shape or operand.array.shape
        return name

    def add(self, op, *operands, wanted=(True,), inner=False, **attributes):
        """Returns the name of the first output. Those of an `inner` node are not the model's."""
        outputs = [f"{op}{len(self.nodes)}_{i}" if keep else "" for i, keep in enumerate(wanted)]
        self.nodes.append(node(op, list(map(self.name, operands)), outputs, **attributes))
        self.outputs += [] if inner else filter(None, outputs)
        return outputs[0]

    @property
    def model(self):
        return make_model(self.nodes, self.inputs, self.weights, self.outputs, opset=20, shapes=self.shapes)

    def compile(self, folder, **options):
        bundle = slicewright.compile(self.model, targets="cpu", output=folder / "out", strict=True, **options)
        assert not LoadedBundle(bundle).variants[0].variant.verification.repairs
        return slicewright.load(bundle)
