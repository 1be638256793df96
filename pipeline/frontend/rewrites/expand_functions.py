"""Operators that ONNX defines by simpler ones, where those run on our kernels."""

from typing import Any

import numpy as np
import onnx

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.functions import instantiate
from slicewright.pipeline.frontend.protos import copy_node, opset_versions
from slicewright.pipeline.frontend.upgrade import find_schema, upgrade
from slicewright.pipeline.ir.graph import Node

_EXPANDED = frozenset(
    ("AffineGrid", "Attention", "CenterCropPad", "MeanVarianceNormalization", "RotaryEmbedding", "SwiGLU")
)


def expand_functions(builder: Builder, node: Node) -> bool:
    graph = builder.graph
    if node.op == "CastLike" and (dtype := builder.dtype(node.inputs[1])):
        target = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        builder.add(node.name, "Cast", node.inputs[:1], node.outputs[0], to=target, **node.attributes)
        return True
    if node.op not in _EXPANDED or any(name and name not in graph.types for name in node.inputs):
        return False
    schema: Any = find_schema(node.op, graph.opsets[""])  # its stub leaves out the function bodies
    if schema is None:
        return False
    if schema.has_function:
        function = schema.function_body
    else:
        types = [graph.type_proto(name).SerializeToString() for name in node.inputs]
        body = schema.get_context_dependent_function(node.proto.SerializeToString(), types)
        function = onnx.FunctionProto.FromString(body)
    if not function.node:
        return False
    function.attribute_proto.extend(
        item.default_value for item in schema.attributes.values() if item.default_value.type
    )
    if node.op == "Attention":
        _mask_with_lowest(function)
    version = opset_versions(function.opset_import).get("", schema.since_version)
    call = _centred(builder, node) if node.op == "MeanVarianceNormalization" else node.proto
    for proto in upgrade(instantiate(function, call, builder.names), version, {}, builder.names):
        builder.add_proto(proto)
    return True


def _mask_with_lowest(function: onnx.FunctionProto) -> None:
    """ONNX gives zeros for a row whose mask is all -inf. ONNX Runtime does so for the lowest float too."""
    for position, test in enumerate(function.node):
        if test.output == ["RowAllMasked"]:
            test.op_type, test.input[1] = "LessOrEqual", "Lowest"
            lowest = onnx.helper.make_node("Constant", [], ["Lowest32"], value_float=np.finfo("float32").min)
            function.node.insert(position, onnx.helper.make_node("CastLike", ["Lowest32", "Q"], ["Lowest"]))
            function.node.insert(position, lowest)
            return


def _centred(builder: Builder, node: Node) -> onnx.NodeProto:
    """The node on its input less the mean. In the variance as ONNX defines it, a large mean cancels."""
    axes = builder.integers(node.name, node.attributes["axes"])
    mean = builder.add(f"{node.name}/mean", "ReduceMean", [node.inputs[0], axes])
    call = copy_node(node.proto)
    call.input[0] = builder.add(f"{node.name}/centre", "Sub", [node.inputs[0], mean])
    return call
