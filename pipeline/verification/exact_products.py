"""Makes ONNX Runtime's integer products exact.

Without VNNI it multiplies unsigned by signed bytes with an instruction that saturates in 16 bits, even with
its optimisations off. Its products of two unsigned bytes are exact, so signed weights are moved up by 128.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from slicewright.pipeline.frontend.protos import Names, copy_node, defined_names

# Where each operator has the first factor's zero point, the second factor, and its zero point.
_POSITIONS = {
    "ConvInteger": (2, 1, 3),
    "MatMulInteger": (2, 1, 3),
    "QLinearConv": (2, 3, 5),
    "QLinearMatMul": (2, 3, 5),
    "QGemm": (2, 3, 5),
    "MatMulIntegerToFloat": (4, 1, 5),
    "DynamicQuantizeMatMul": (0, 1, 3),
}


def make_products_exact(body: onnx.GraphProto, types: Mapping[str, str]) -> None:
    """Changes the graph in place. `types` are element types by name, of tensors that it does not declare."""
    if not any(node.op_type in _POSITIONS for node in body.node):
        return
    signed = {name for name, dtype in types.items() if dtype == "int8"}
    signed.update(x.name for x in body.initializer if x.data_type == TensorProto.INT8)
    signed.update(x.name for x in body.input if x.type.tensor_type.elem_type == TensorProto.INT8)
    names, nodes = Names(defined_names(body)), list[onnx.NodeProto]()

    def add(op: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(op, inputs, [names.fresh("unsigned")], **attributes))  # type: ignore[arg-type]
        return nodes[-1].output[0]

    def unsigned(name: str) -> str:
        if not name:
            return add("Constant", value=numpy_helper.from_array(np.array(128, np.uint8)))
        shift = add("Constant", value=numpy_helper.from_array(np.array(128, np.int32)))
        return add("Cast", add("Add", add("Cast", name, to=TensorProto.INT32), shift), to=TensorProto.UINT8)

    for node in map(copy_node, body.node):
        if node.op_type in _POSITIONS:
            (left_zero, *right), given = _POSITIONS[node.op_type], [*node.input, *[""] * 5]
            if signed.isdisjoint((given[0], given[left_zero])) and not signed.isdisjoint(
                given[i] for i in right
            ):
                for position in right:
                    given[position] = unsigned(given[position])
                node.input[:] = given[: max(len(node.input), right[1] + 1)]
        nodes.append(node)
    del body.node[:]
    body.node.extend(nodes)
