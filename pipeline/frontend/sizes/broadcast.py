"""Lets the axes of two inputs broadcast where the model names their sizes differently."""

from typing import TYPE_CHECKING

from slicewright.pipeline.frontend.sizes.shapes import BROADCASTING, is_symbol
from slicewright.pipeline.ir.graph import Node
from slicewright.schedules.sizes import greatest, possibly, typical

if TYPE_CHECKING:
    from slicewright.pipeline.frontend.builder import Builder


def expanded_operands(builder: "Builder", node: Node) -> list[str] | None:
    """The node's operands, with an Expand before each whose axis a request may give as 1.

    An operand with fewer elements, such as a mask, follows the larger one, which then costs no copy.
    """
    graph = builder.graph
    if node.op not in BROADCASTING or not all(name in graph.types for name in node.inputs):
        return None
    tensors = [graph.types[name] for name in node.inputs]
    wanted = [list(tensor.shape) for tensor in tensors]
    for axis in range(-max(map(len, wanted)), 0):
        along = [i for i, shape in enumerate(wanted) if len(shape) >= -axis and shape[axis] != 1]
        extents = {wanted[i][axis] for i in along}
        if len(extents) != 2 or graph.sizes.wait(tuple(extents)):
            continue
        if all(is_symbol(extent) for extent in extents) and any(possibly(n <= 1) for n in extents):
            largest = max(typical(tensors[i].size) for i in along)
            leading = {wanted[i][axis] for i in along if typical(tensors[i].size) == largest}
            extent = leading.pop() if len(leading) == 1 else greatest(*extents)
            for i in along:
                wanted[i][axis] = extent
    if all(tuple(shape) == tensor.shape for shape, tensor in zip(wanted, tensors, strict=True)):
        return None
    return [
        builder.add(f"{node.name}/broadcast", "Expand", [name, builder.integers(node.name, shape)])
        for name, shape in zip(node.inputs, wanted, strict=True)
    ]
