"""Shorthand for writing one node out as several."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.graph import Node
from slicewright.schedules.workloads import Shape


@dataclass(frozen=True)
class Spelling:
    """Its methods take and return tensors' names, with "" for an omitted one."""

    builder: Builder
    node: Node

    def input(self, position: int) -> str:
        return self.node.inputs[position] if position < len(self.node.inputs) else ""

    def get(self, attribute: str, default: Any) -> Any:
        return self.node.attributes.get(attribute, default)

    def shape(self, name: str) -> Shape:
        return self.builder.graph.types[name].shape

    def main(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Adds the node that keeps the name."""
        return self.builder.add(self.node.name, op, inputs, **attributes)

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.builder.add(f"{self.node.name}/{op}", op, inputs, **attributes)

    def number(self, value: float, dtype: str = "float32") -> str:
        return self.builder.new_constant(f"{self.node.name}/number", np.array(value, dtype))

    def integers(self, *values: int) -> str:
        return self.builder.integers(self.node.name, values)

    def plus(self, *terms: str) -> str:
        """The sum of those that are not omitted."""
        given = list(filter(None, terms))
        return reduce(lambda a, b: self.op("Add", a, b), given) if given else ""

    def reshape(self, name: str, *shape: int) -> str:
        return self.builder.reshape(f"{self.node.name}/Reshape", name, shape)

    def part(self, name: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", name, *(self.integers(value) for value in (start, end, axis)))

    def count(self, end: int, start: int = 0) -> str:
        """The whole numbers up to `end`."""
        return self.op("Range", *(self.integers(value) for value in (start, end, 1)))
