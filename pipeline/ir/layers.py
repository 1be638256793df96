"""Layers and units, as `read_model` finds them in the module."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from slicewright.pipeline.ir.graph import Node, Origin
from slicewright.schedules.composites import Composite
from slicewright.schedules.cpu_only import CpuOnly
from slicewright.schedules.workloads import Generic, Operation, Workload


@dataclass(frozen=True, eq=False)
class Layer:
    """An operator with what fuses into it."""

    name: str  # of its main ONNX node
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]  # the workload's operands in order, constants included
    outputs: tuple[str, ...]
    workload: Workload | CpuOnly | Composite | None  # None: only ONNX Runtime can run it
    parts: tuple["Layer", ...] = ()  # of a composite: the layers that compute the same one by one

    @property
    def origin(self) -> Origin:
        """What the user's file calls its main node."""
        return next((node for node in self.nodes if node.name == self.name), self.nodes[0]).origin

    @property
    def operations(self) -> tuple[Operation, ...]:
        """Those of a generic layer. Other layers have none."""
        return self.workload.operations if isinstance(self.workload, Generic) else ()

    @property
    def ops(self) -> list[str]:
        return [operation.op for operation in self.operations]


@dataclass(frozen=True, eq=False)
class Unit:
    """Consecutive layers that always run on one processor."""

    outer_layers: tuple[Layer, ...]  # a composite counts as one
    inputs: tuple[str, ...]  # what it reads from outside, constants left out
    outputs: tuple[str, ...]  # what it makes that later units or the caller read
    images_at_once: int | None = None  # if its batch overflows a CPU's cache: the part of it that fits

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        return without_composites(self.outer_layers)

    @property
    def native(self) -> bool:
        return all(layer.workload is not None for layer in self.outer_layers)


def without_composites(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    """Each composite is replaced by its parts."""
    return tuple(
        part for layer in layers for part in (without_composites(layer.parts) if layer.parts else (layer,))
    )
