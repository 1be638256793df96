"""`(x - mean) / sqrt(variance + epsilon)`, as exporters spell it before opset 17, is a LayerNormalization."""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.patterns import both_orders, reduced_axes, scalar
from slicewright.pipeline.ir.graph import Node
from slicewright.schedules.sizes import is_open


def recognise_layer_norm(builder: Builder, node: Node) -> bool:
    if node.op != "Div" or builder.dtype(node.outputs[0]) != "float32":
        return False
    centred, root = _centred(builder, node.inputs[0]), builder.maker(node.inputs[1], "Sqrt")
    if centred is None or root is None or builder.shape(centred[0]) != builder.shape(node.outputs[0]):
        return False
    for variance, constant in both_orders(builder.maker(root.inputs[0], "Add")):
        epsilon = scalar(builder, constant)
        if epsilon is not None and _variance_of(builder, variance) == centred:
            return _add_layer_norm(builder, node, *centred, epsilon)
    return False


def _mean_of(builder: Builder, name: str) -> tuple[str, list[int]] | None:
    mean = builder.maker(name, "ReduceMean")
    axes = reduced_axes(builder, mean) if mean and mean.attributes["keepdims"] else None
    return (mean.inputs[0], axes) if mean and axes else None


def _centred(builder: Builder, name: str) -> tuple[str, list[int]] | None:
    """(x, axes) if the tensor is x less its mean over those axes."""
    difference = builder.maker(name, "Sub")
    mean = _mean_of(builder, difference.inputs[1]) if difference else None
    return mean if difference and mean and mean[0] == difference.inputs[0] else None


def _variance_of(builder: Builder, name: str) -> tuple[str, list[int]] | None:
    mean = _mean_of(builder, name)
    square = builder.maker(mean[0], "Pow", "Mul") if mean else None
    if mean is None or square is None:
        return None
    base, other = square.inputs
    is_square = other == base if square.op == "Mul" else scalar(builder, other) == 2
    centred = _centred(builder, base)
    return centred if is_square and centred and centred[1] == mean[1] else None


def _add_layer_norm(builder: Builder, node: Node, source: str, axes: list[int], epsilon: float) -> bool:
    shape = builder.graph.types[source].shape
    if is_open(tuple(shape[axis] for axis in axes)):
        return False
    order = [axis for axis in range(len(shape)) if axis not in axes] + axes
    gain = builder.new_constant(f"{node.name}/gain", np.ones([shape[axis] for axis in axes], np.float32))
    moved = builder.add(f"{node.name}/axes_last", "Transpose", [source], perm=order)
    result = builder.add(node.name, "LayerNormalization", [moved, gain], axis=-len(axes), epsilon=epsilon)
    builder.add(
        f"{node.name}/axes_back", "Transpose", [result], node.outputs[0], perm=np.argsort(order).tolist()
    )
    return True
