"""Split becomes slices, which are views. So does an element taken from a sequence that a split made."""

import itertools

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.graph import Node


def lower_split(builder: Builder, node: Node) -> bool:
    if node.op == "SequenceAt":
        return _take_from_sequence(builder, node)
    if node.op != "Split" or any(builder.shape(name) is None for name in (node.inputs[0], *node.outputs)):
        return False
    axis, start = node.attributes["axis"], 0
    for output in node.outputs:
        end = start + builder.graph.types[output].shape[axis]
        _slice(builder, node.name, node.inputs[0], axis, start, end, output)
        start = end
    return True


def _take_from_sequence(builder: Builder, node: Node) -> bool:
    index = builder.operand(node, 1)
    maker = builder.maker(node.inputs[0], "SequenceConstruct", "SplitToSequence")
    if index is None or maker is None:
        return False
    if maker.op == "SequenceConstruct":
        builder.add(node.name, "Identity", [maker.inputs[index.item()]], node.outputs[0])
        return True
    shape, sizes, axis = (
        builder.shape(maker.inputs[0]),
        builder.operand(maker, 1, 1),
        maker.attributes["axis"],
    )
    if shape is None or sizes is None:
        return False
    if sizes.ndim:
        starts = list(itertools.accumulate(sizes.tolist(), initial=0))[:-1]
        start, size = starts[index.item()], sizes[index.item()]
    else:
        start, size = range(0, shape[axis], sizes.item())[index.item()], sizes.item()
    part = _slice(builder, node.name, maker.inputs[0], axis, start, start + size)
    if len(maker.inputs) == 1 and not maker.attributes["keepdims"]:
        builder.add(
            f"{node.name}/squeeze", "Squeeze", [part, builder.integers(node.name, [axis])], node.outputs[0]
        )
    else:
        builder.add(node.name, "Identity", [part], node.outputs[0])
    return True


def _slice(
    builder: Builder, name: str, source: str, axis: int, start: int, end: int, output: str = ""
) -> str:
    operands = [builder.integers(name, [value]) for value in (start, end, axis)]
    return builder.add(name, "Slice", [source, *operands], output)
