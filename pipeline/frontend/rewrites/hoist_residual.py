"""Moves a residual sum before the transpose that follows a product, as ConvNeXt has it. There it can fuse.

Images lie channels last, so the transposes to and from that order cost nothing.
"""

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.patterns import both_orders, is_product
from slicewright.pipeline.ir.graph import Node

_CHANNELS_FIRST, _CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def hoist_residual(builder: Builder, node: Node) -> bool:
    for image, residual in both_orders(node if node.op == "Add" else None):
        rows = _before_transpose(builder, image)
        if rows is None or builder.readers[image] != 1 or builder.readers[rows] != 1:
            continue
        if is_product(builder, rows) and builder.graph.types.get(residual) == builder.graph.types[image]:
            other = _before_transpose(builder, residual) or builder.add(
                f"{node.name}/to_rows", "Transpose", [residual], perm=_CHANNELS_LAST
            )
            total = builder.add(node.name, "Add", [rows, other])
            builder.add(f"{node.name}/to_image", "Transpose", [total], node.outputs[0], perm=_CHANNELS_FIRST)
            return True
    return False


def _before_transpose(builder: Builder, image: str) -> str | None:
    transpose = builder.maker(image, "Transpose") if builder.shape(image) else None
    fits = transpose and list(transpose.attributes.get("perm", ())) == _CHANNELS_FIRST
    return transpose.inputs[0] if transpose and fits else None
