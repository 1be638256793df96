"""Layers and units: how a graph's nodes are grouped for kernels and for placement."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from slicewright.pipeline.frontend.graph import Node
from slicewright.schedules.workloads import Workload


@dataclass(frozen=True, eq=False)
class Layer:
    """An operator with what fuses into it."""

    name: str  # of its main ONNX node
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]  # the workload's operands in order, constants included
    outputs: tuple[str, ...]
    workload: Workload | None  # None: only ONNX Runtime can run it


@dataclass(frozen=True, eq=False)
class Unit:
    """Consecutive layers that always run on one processor."""

    layers: tuple[Layer, ...]
    inputs: tuple[str, ...]  # what it reads from outside, constants left out
    outputs: tuple[str, ...]  # what it makes that later units or the caller read

    @property
    def native(self) -> bool:
        return all(layer.workload is not None for layer in self.layers)


@dataclass(frozen=True)
class KernelOptions:
    winograd: bool = True
    largest_tile: Mapping[str, int] = field(
        default_factory=dict
    )  # by layer name; 0 asks for the direct kernel
    tuned: Callable[[str], Mapping[str, Any] | None] = lambda key: None  # a tuning record's parameters


@dataclass(frozen=True)
class KernelChoice:
    """How a layer is computed on one kind of processor, for tables and reports."""

    algorithm: str  # "winograd", "direct", "pointwise", "depthwise", "dense", "view", ...
    t: int | None = None
    q: int | None = None
    tuned: bool = False
