"""A normalised ONNX model: what the frontend returns and every later stage reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from slicewright.schedules.workloads import TensorType


@dataclass(frozen=True, eq=False)
class Node:
    name: str  # unique; the ONNX node's own where it has one
    op: str  # the operator type, after its domain and a dot unless that is ONNX's own
    inputs: tuple[str, ...]  # "" for an omitted one; tensors that subgraphs capture come last
    outputs: tuple[str, ...]
    attributes: dict[str, Any]  # defaults filled in; lists are tuples, text is str, tensors are arrays
    proto: onnx.NodeProto


@dataclass(eq=False)
class Graph:
    name: str
    nodes: list[Node]  # in topological order
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # may name inputs and constants
    types: dict[str, TensorType]  # of every tensor whose shape is static, constants included
    constants: dict[str, np.ndarray]
    opsets: dict[str, int]  # by domain; "" is ONNX's own
