"""A mean over the height and width of an image is a global average pool."""

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.patterns import reduced_axes
from slicewright.pipeline.ir.graph import Node


def recognise_global_pool(builder: Builder, node: Node) -> bool:
    if node.op != "ReduceMean" or builder.dtype(node.inputs[0]) != "float32":
        return False
    source = builder.graph.types.get(node.inputs[0])
    if source is None or len(source.shape) != 4 or source.size == 0 or reduced_axes(builder, node) != [2, 3]:
        return False
    pooled = builder.add(node.name, "GlobalAveragePool", node.inputs[:1])
    builder.reshape(
        f"{node.name}/reshape", pooled, builder.graph.types[node.outputs[0]].shape, node.outputs[0]
    )
    return True
