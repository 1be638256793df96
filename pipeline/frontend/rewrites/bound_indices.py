"""Indices that count up to an open size must fit their table, as positions do, or columns of a mask."""

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.sizes.equations import cause
from slicewright.pipeline.ir.graph import Node
from slicewright.pipeline.ir.open_sizes import Requirement
from slicewright.schedules.sizes import is_open, surely

_REPEATING = ("Unsqueeze", "Reshape", "Expand", "Transpose")


def bound_indices(builder: Builder, node: Node) -> bool:
    """Only notes the requirement, so that made-up sizes are valid and bad ones are refused early."""
    table = builder.shape(node.inputs[0]) if node.op in ("Gather", "GatherND") else None
    if not table or not builder.graph.open_constants:
        return False
    if node.op == "Gather":
        columns = [(table[node.attributes["axis"]], node.inputs[1])]
    else:
        stack = builder.maker(node.inputs[1], "Concat")
        parts = (
            stack.inputs if stack and all((builder.shape(x) or ())[-1:] == (1,) for x in stack.inputs) else ()
        )
        whole = len(parts) == (builder.shape(node.inputs[1]) or (0,))[-1]
        columns = list(zip(table[node.attributes["batch_dims"] :], parts, strict=False)) if whole else []
    for extent, indices in columns:
        end = _end(builder, indices)
        if end is not None and is_open((extent, end)) and not surely(extent >= end):
            builder.graph.sizes.requirements.append(Requirement(extent, ">=", end, cause(node)))
    return False


def _end(builder: Builder, name: str) -> int | None:
    """One more than the largest value, if the tensor holds those of a range."""
    while moved := builder.maker(name, *_REPEATING):
        name = moved.inputs[0]
    node = builder.maker(name, "Range", "Add")
    operands = [builder.sizes(operand) for operand in node.inputs] if node else []
    numbers = [None if x is None or x.size != 1 else x.item() for x in operands]
    if node and node.op == "Range":
        return numbers[1] if numbers[0] is not None and numbers[2] == 1 else None
    if node and numbers[1] is not None and (end := _end(builder, node.inputs[0])) is not None:
        return end + numbers[1]
    return None
