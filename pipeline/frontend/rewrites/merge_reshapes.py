"""Runs of reshapes or transposes become one, and reshapes around a softmax over the last axis go."""

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.graph import Node

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def merge_reshapes(builder: Builder, node: Node) -> bool:
    if node.op == "Transpose":
        return _merge_transposes(builder, node)
    if node.op not in _RESHAPES:
        return False
    before, after = builder.graph.types.get(node.inputs[0]), builder.graph.types.get(node.outputs[0])
    if before is None or after is None:
        return False
    if before.size != after.size:
        raise ValueError(f"{list(before.shape)} cannot be reshaped to {list(after.shape)}")
    if earlier := builder.maker(node.inputs[0], *_RESHAPES):
        builder.reshape(node.name, earlier.inputs[0], after.shape, node.outputs[0])
        return True
    # Softmax before opset 13 is upgraded to this form.
    softmax = builder.maker(node.inputs[0], "Softmax", "LogSoftmax", "Hardmax")
    if softmax is None or softmax.attributes["axis"] != -1 or before.shape[-1:] != after.shape[-1:]:
        return False
    flatten = builder.maker(softmax.inputs[0], *_RESHAPES)
    if flatten is None or builder.shape(flatten.inputs[0]) != after.shape:
        return False
    builder.add_changed(softmax, flatten.inputs[:1], node.outputs)
    return True


def _merge_transposes(builder: Builder, node: Node) -> bool:
    earlier = builder.maker(node.inputs[0], "Transpose")
    if earlier is None or "perm" not in node.attributes or "perm" not in earlier.attributes:
        return False
    order = [earlier.attributes["perm"][axis] for axis in node.attributes["perm"]]
    builder.add_changed(node, earlier.inputs, perm=order)
    return True
