"""Operators that only move values move the 8-bit ones, and each reader dequantises for itself."""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.dequantised import BYTES
from slicewright.pipeline.ir.graph import Node

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_MOVING = (*RESHAPES, "Transpose", "Slice", "Gather", "Resize")


def move_quantisation(builder: Builder, node: Node) -> bool:
    if node.op == "QuantizeLinear":
        return _by_tensor(builder, node, node.outputs[0]) and (
            _cancel(builder, node) or _hoist(builder, node)
        )
    return node.op in _MOVING and _sink(builder, node)


def copy_dequantisation(builder: Builder, node: Node) -> bool:
    """A DequantizeLinear with one reader can fuse into it, so that no float32 tensor is stored."""
    copies = {}
    for name in dict.fromkeys(node.proto.input):
        maker = builder.maker(name, "DequantizeLinear")
        if maker and builder.readers[name] > node.inputs.count(name):
            copies[name] = builder.names.fresh(name)
            builder.readers[copies[name]] = node.inputs.count(name)
            builder.add_changed(maker, outputs=[copies[name]])
    if copies:
        builder.add_changed(node, [copies.get(name, name) for name in node.proto.input])
    return bool(copies)


def _by_tensor(builder: Builder, node: Node, steps: str) -> bool:
    single = all(builder.shape(name) in ((), (1,)) for name in node.inputs[1:] if name)
    return single and builder.dtype(steps) in BYTES and builder.dtype(node.inputs[1]) == "float32"


def _cancel(builder: Builder, node: Node) -> bool:
    """Quantising what was dequantised in the same way gives it back."""
    maker = builder.maker(node.inputs[0], "DequantizeLinear")
    if maker is None or builder.dtype(maker.inputs[0]) != builder.dtype(node.outputs[0]):
        return False
    scale, zero, earlier_scale, earlier_zero = (
        builder.operand(x, i, 0) for x in (node, maker) for i in (1, 2)
    )
    if any(x is None or x.size != 1 for x in (scale, zero, earlier_scale, earlier_zero)):
        return False
    if not (scale == earlier_scale and zero == earlier_zero and np.finfo(np.float32).tiny < scale < 1e30):
        return False
    builder.alias(node.outputs[0], maker.inputs[0])
    return True


def _hoist(builder: Builder, node: Node) -> bool:
    maker = builder.maker(node.inputs[0], "Concat", "Transpose", *RESHAPES)
    if maker is None or any(builder.operand(node, position, 0) is None for position in (1, 2)):
        return False
    count, parts = len(maker.inputs) if maker.op == "Concat" else 1, []
    for name in maker.inputs[:count]:
        parts.append(builder.names.fresh(f"{name}/steps"))
        builder.add_changed(node, [name, *node.inputs[1:]], parts[-1:])
    builder.add_changed(maker, [*parts, *maker.inputs[count:]], node.outputs)
    return True


def _sink(builder: Builder, node: Node) -> bool:
    given, source = node.attributes, node.inputs[0]
    if node.op == "Resize" and (
        given["mode"] != "nearest" or "crop" in given["coordinate_transformation_mode"]
    ):
        return False
    table, maker = builder.graph.dequantised.get(source), builder.maker(source, "DequantizeLinear")
    if table and node.op == "Gather" and table.scale.size == table.zero.size == 1:  # embeddings
        arrays = table.steps, table.scale.reshape(()), table.zero.reshape(()).astype(table.steps.dtype)
        steps, *parameters = (builder.new_constant(f"{source}/table", array) for array in arrays)
    elif maker and _by_tensor(builder, maker, maker.inputs[0]):
        steps, *parameters = maker.inputs
    else:
        return False
    moved = builder.names.fresh(f"{node.outputs[0]}/steps")
    builder.add_changed(node, [steps, *node.inputs[1:]], [moved])
    builder.add(f"{node.name}/dequantise", "DequantizeLinear", [moved, *parameters], node.outputs[0])
    return True
