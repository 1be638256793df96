"""A normalised ONNX model: what the frontend makes, and what verification compares with."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import onnx

from slicewright.pipeline.ir.dequantised import Dequantised
from slicewright.pipeline.ir.open_sizes import OpenSizes
from slicewright.schedules.sizes import Size, at_sizes, spell
from slicewright.schedules.workloads import TensorType

_READING_STEPS = ("DequantizeLinear", "ConvInteger", "MatMulInteger")


class Origin(NamedTuple):
    """A node of the user's file."""

    name: str
    op: str

    def __str__(self) -> str:
        return f"{self.name!r} ({self.op})"


@dataclass(frozen=True, eq=False)
class Node:
    name: str  # unique; the ONNX node's own where it has one
    op: str  # the operator type, after its domain and a dot unless that is ONNX's own
    inputs: tuple[str, ...]  # "" for an omitted one; tensors that subgraphs capture come last
    outputs: tuple[str, ...]
    attributes: dict[str, Any]  # defaults filled in; lists are tuples, text is str, tensors are arrays
    proto: onnx.NodeProto
    origin: Origin  # the node that it is, or that it was made for. Messages name this one


@dataclass(eq=False)
class Graph:
    name: str
    nodes: list[Node]  # in topological order
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # may name inputs and constants
    types: dict[str, TensorType]  # of every tensor whose shape is known, fixed or open, constants included
    constants: dict[str, np.ndarray]  # may be strided, read-only or mapped from a file
    opsets: dict[str, int]  # by domain; "" is ONNX's own
    open_types: dict[str, onnx.TypeProto] = field(default_factory=dict)  # of the tensors absent from `types`
    sizes: OpenSizes = field(default_factory=OpenSizes)
    # Arrays of open sizes, which the runtime computes for each request and passes as it does inputs.
    open_constants: dict[str, np.ndarray] = field(default_factory=dict)
    dequantised: dict[str, Dequantised] = field(default_factory=dict)  # of constants that were 8-bit
    file_precision: str = "float32"  # of its convolutions and products, as the file has them

    @property
    def quantised(self) -> bool:
        return bool(self.dequantised) or any(node.op in _READING_STEPS for node in self.nodes)

    def type_proto(self, name: str) -> onnx.TypeProto:
        if name not in self.types:
            return self.open_types.get(name, onnx.TypeProto())
        tensor = self.types[name]
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
        return onnx.helper.make_tensor_type_proto(element, [_dimension(n) for n in tensor.shape])

    def extents(self, shape: onnx.TensorShapeProto, node: Node) -> list[int | None]:
        """Of a shape that ONNX has inferred from the `type_proto` of the node's inputs. None is unknown."""
        given = {
            _dimension(n): n for name in node.inputs if name in self.types for n in self.types[name].shape
        }
        return [x.dim_value if x.HasField("dim_value") else given.get(x.dim_param) for x in shape.dim]

    def spell(self, shape: Sequence[int]) -> str:
        names = [source.name for source in self.sizes.sources]
        return f"[{', '.join(spell(extent, names) for extent in shape)}]"

    def at(self, sizes: Sequence[int]) -> "Graph":
        """The graph of fixed sizes for one request. A tensor with a late size loses its shape."""
        if not self.sizes.sources:
            return self
        late = {name: self.type_proto(name) for name, x in self.types.items() if self.sizes.wait(x)}
        computed = {
            name: np.array(at_sizes(tuple(x.flat), sizes)).astype(self.types[name].dtype).reshape(x.shape)
            for name, x in self.open_constants.items()
        }
        return replace(
            self,
            types={name: at_sizes(x, sizes) for name, x in self.types.items() if name not in late},
            constants=self.constants | computed,
            open_types=self.open_types | late,
            sizes=OpenSizes(unchecked=self.sizes.unchecked),
            open_constants={},
        )


def _dimension(extent: int) -> int | str:
    return repr(extent) if isinstance(extent, Size) else extent
