"""Float16 is computed in float32, where Winograd's transforms and long sums neither overflow nor round away.

Each node is followed by a cast back to its float16 name. Widened readers bypass that cast, so only those at
the model's edges survive.
"""

import onnx

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.protos import subgraphs
from slicewright.pipeline.frontend.rewrites.fold_constants import RANDOM
from slicewright.pipeline.ir.graph import Node

# These stay in float16: their attributes name a type, or their results depend on the exact bits.
_KEPT = RANDOM | {"Cast", "CastLike", "BitCast", "ConstantOfShape", "EyeLike"}
_KEPT |= {"QuantizeLinear", "DequantizeLinear", "QLinearMatMul"}


def widen_float16(builder: Builder, node: Node) -> bool:
    if not any(builder.dtype(name) == "float16" for name in node.inputs if name):
        return False
    if node.op == "Cast" and node.attributes["to"] == onnx.TensorProto.FLOAT:
        if node.inputs[0] not in builder.widened:
            return False
        builder.alias(node.outputs[0], builder.widened[node.inputs[0]])
        return True
    if node.op in _KEPT or node.proto.domain or any(subgraphs(node.proto)):
        return False
    if any(name and builder.dtype(name) is None for name in (*node.inputs, *node.outputs)):
        return False

    inputs = [_wide(builder, name) if builder.dtype(name) == "float16" else name for name in node.inputs]
    narrow = [name for name in node.outputs if builder.dtype(name) == "float16"]
    wide = {name: builder.names.fresh(f"{name}/float32") for name in narrow}
    builder.add_changed(node, inputs, [wide.get(name, name) for name in node.outputs])
    for name in narrow:
        builder.add(f"{name}/to_float16", "Cast", [wide[name]], name, to=onnx.TensorProto.FLOAT16)
    builder.widened.update(wide)
    if node.op in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        builder.graph.file_precision = "float16"
    return True


def _wide(builder: Builder, name: str) -> str:
    if name not in builder.widened:
        builder.widened[name] = builder.add(f"{name}/to_float32", "Cast", [name], to=onnx.TensorProto.FLOAT)
    return builder.widened[name]
