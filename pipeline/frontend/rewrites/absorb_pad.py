"""Zero padding before a convolution becomes the convolution's own."""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.graph import Node


def absorb_pad(builder: Builder, node: Node) -> bool:
    if node.op != "Conv" or node.attributes["auto_pad"] != "NOTSET" or "pads" not in node.attributes:
        return False
    source, total = node.inputs[0], np.array(node.attributes["pads"])
    while (pad := builder.maker(source, "Pad")) and (zeros := _zeros(builder, pad, len(total) // 2 + 2)):
        source, total = pad.inputs[0], total + zeros
    if source == node.inputs[0]:
        return False
    builder.add_changed(node, [source, *node.inputs[1:]], pads=total.tolist())
    return True


def _zeros(builder: Builder, pad: Node, rank: int) -> list[int] | None:
    """The node's amounts as a convolution's pads, if it only adds zeros around the image."""
    amounts, value = builder.operand(pad, 1), builder.operand(pad, 2, 0)
    axes = builder.operand(pad, 3, range(rank))
    if pad.attributes["mode"] != "constant" or amounts is None or value is None or axes is None:
        return None
    pads = np.zeros((2, rank), np.int64)
    pads[:, axes] = amounts.reshape(2, -1)
    return None if value.any() or pads[:, :2].any() or pads.min() < 0 else pads[:, 2:].ravel().tolist()
