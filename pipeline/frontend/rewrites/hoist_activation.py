"""Moves GELU before the reshapes and transposes that follow a product or convolution. There it can fuse.

GPT-2 flattens its products, and SegFormer turns an image into tokens.
"""

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.patterns import is_product, moves_before, repeat_moves
from slicewright.pipeline.ir.graph import Node


def hoist_activation(builder: Builder, node: Node) -> bool:
    moves = moves_before(builder, node.inputs[0]) if node.op == "Gelu" else []
    if not moves:
        return False
    source = moves[0].inputs[0]
    if not (is_product(builder, source) or builder.maker(source, "Conv")):
        return False
    repeat_moves(
        builder, moves, builder.add(node.name, node.op, [source], **node.attributes), node.outputs[0]
    )
    return True
