"""A normalised ONNX model: what the frontend makes, and what verification compares with."""

from dataclasses import dataclass, field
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
    constants: dict[str, np.ndarray]  # may be strided, read-only or mapped from a file
    opsets: dict[str, int]  # by domain; "" is ONNX's own
    open_types: dict[str, onnx.TypeProto] = field(default_factory=dict)  # of the tensors absent from `types`

    def type_proto(self, name: str) -> onnx.TypeProto:
        if name not in self.types:
            return self.open_types.get(name, onnx.TypeProto())
        tensor = self.types[name]
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
        return onnx.helper.make_tensor_type_proto(element, tensor.shape)
