"""The attributes and output types of one node."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx
from onnx import helper, numpy_helper

from slicewright.pipeline.frontend.errors import ModelError, brief
from slicewright.pipeline.frontend.evaluate import runtime_types
from slicewright.pipeline.frontend.limits import check_tensor
from slicewright.pipeline.frontend.protos import captured_names, subgraphs
from slicewright.pipeline.frontend.sizes.shapes import open_shapes
from slicewright.pipeline.frontend.upgrade import find_schema
from slicewright.pipeline.ir.graph import Graph, Node, Origin
from slicewright.schedules.sizes import Size, Undecided, is_open
from slicewright.schedules.workloads import Shape, TensorType

_INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,
    RuntimeError,
)


def describe(proto: onnx.NodeProto, opsets: dict[str, int], origin: Origin | None = None) -> Node:
    attributes = dict(_defaults(proto.op_type, opsets.get(proto.domain, 1), proto.domain))
    attributes.update((attribute.name, _value(attribute)) for attribute in proto.attribute)
    op = f"{proto.domain}.{proto.op_type}" if proto.domain else proto.op_type
    inputs = (*proto.input, *captured_names(proto))
    return Node(
        proto.name, op, inputs, tuple(proto.output), attributes, proto, origin or Origin(proto.name, op)
    )


@cache
def _defaults(op: str, version: int, domain: str) -> dict[str, Any]:
    schema = find_schema(op, version, domain)
    declared = schema.attributes if schema else {}
    return {name: _value(item.default_value) for name, item in declared.items() if item.default_value.type}


def _value(attribute: onnx.AttributeProto) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(convert, value))
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value

    return convert(helper.get_attribute_value(attribute))


def record_type(
    graph: Graph, name: str, kind: onnx.TypeProto, extents: Sequence[int | None] | None = None
) -> None:
    """`extents` take the place of the type's own, and may be open."""
    tensor = kind.tensor_type
    if extents is None and tensor.HasField("shape"):
        extents = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
    graph.types.pop(name, None)
    graph.open_types.pop(name, None)
    if tensor.elem_type and extents is not None and None not in extents:
        shape = tuple(extent for extent in extents if extent is not None)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        check_tensor(name, [1 if isinstance(n, Size) else n for n in shape], dtype.itemsize)
        graph.types[name] = TensorType(shape, dtype.name)
    else:
        graph.open_types[name] = kind


def infer_types(graph: Graph, node: Node) -> None:
    """Check the node and record its outputs' types. The shapes that the file declares are not trusted."""
    proto, shapes = node.proto, _open_shapes(graph, node)
    version = graph.opsets.get(proto.domain, 1)
    if node.op in ("AveragePool", "LpPool", "MaxPool"):
        version = max(version, 22)  # older schemas count a last window that ONNX Runtime drops
    schema = find_schema(proto.op_type, version, proto.domain)
    types = {name: graph.type_proto(name) for name in node.inputs if name}
    if not all(kind.WhichOneof("value") for kind in types.values()):
        inferred = {}
    elif schema is None:
        inferred = _ask_runtime(graph, node)
    else:
        try:
            inferred = _ask_onnx(graph, node, schema, types)
        except _INFERENCE_ERRORS as error:
            if not any(subgraphs(proto)):
                raise ModelError(
                    f"Node {node.origin} is invalid{_for_shapes(graph, node)}: {brief(error)} "
                    "Check --input-shape, or export the model again."
                ) from error
            # A branch that is never taken may be invalid for these shapes.
            inferred = _declared_results(node)
    for position, name in enumerate(node.outputs):
        if name:
            kind = inferred.get(name, onnx.TypeProto())
            known = (
                graph.extents(kind.tensor_type.shape, node) if kind.tensor_type.HasField("shape") else None
            )
            record_type(graph, name, kind, shapes[position] if shapes else known)


def _open_shapes(graph: Graph, node: Node) -> list[Shape] | None:
    """None if ONNX's inference is all there is."""
    names = list(filter(None, node.inputs))
    graph.sizes.unchecked.difference_update(node.outputs)
    if not graph.sizes.sources or any(name not in graph.types for name in names):
        return None
    if not any(name in graph.open_constants or is_open(graph.types[name]) for name in names):
        return None
    try:
        return open_shapes(graph, node)
    except Undecided:
        graph.sizes.unchecked.update(node.outputs)
        return None


def _ask_onnx(
    graph: Graph, node: Node, schema: onnx.defs.OpSchema, types: dict[str, onnx.TypeProto]
) -> dict[str, onnx.TypeProto]:
    values = {}
    for name in types:
        array = graph.constants.get(name)
        if array is not None and array.size <= (4096 if array.dtype.kind == "i" else 64):
            values[name] = numpy_helper.from_array(array, name)
    opsets = [helper.make_opsetid(domain, version) for domain, version in graph.opsets.items()]
    inferred = onnx.shape_inference.infer_node_outputs(schema, node.proto, types, values, None, opsets)
    if node.op in ("GroupNormalization", "MeanVarianceNormalization"):  # ONNX has no rule for these
        inferred[node.outputs[0]] = types[node.inputs[0]]
    if node.op == "Resize":
        _round_resize(graph, node, inferred[node.outputs[0]])
    return inferred


def _round_resize(graph: Graph, node: Node, result: onnx.TypeProto) -> None:
    """ONNX Runtime multiplies in float32, where 5 * 1.4 is 7. ONNX's inference makes it 6."""
    scales = graph.constants.get(node.inputs[2]) if len(node.inputs) > 2 else None
    if scales is not None and scales.size and node.inputs[0] in graph.types:
        shape = graph.types[node.inputs[0]].shape
        for axis, scale in zip(node.attributes.get("axes", range(len(shape))), scales, strict=True):
            if not isinstance(shape[axis], Size):
                result.tensor_type.shape.dim[axis].dim_value = int(scale * shape[axis])


def _ask_runtime(graph: Graph, node: Node) -> dict[str, onnx.TypeProto]:
    try:
        return runtime_types(graph, node)
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise ModelError(
            f"Node {node.origin.name!r} uses the operator {node.op}, which ONNX does not define and "
            "ONNX Runtime cannot run. Export the model with standard operators. "
            f"ONNX Runtime says: {brief(error)}"
        ) from error


def _declared_results(node: Node) -> dict[str, onnx.TypeProto]:
    """The element types that a control-flow node's body declares. Its last results are the node's."""
    results = next(subgraphs(node.proto)).output[-len(node.outputs) :]
    return {
        name: helper.make_tensor_type_proto(result.type.tensor_type.elem_type, None)
        for name, result in zip(node.outputs, results, strict=False)
        if result.type.tensor_type.elem_type
    }


def _for_shapes(graph: Graph, node: Node) -> str:
    shapes = [graph.spell(graph.types[name].shape) for name in node.inputs[:6] if name in graph.types]
    return f" for inputs of shape {', '.join(shapes)}" if shapes else ""
