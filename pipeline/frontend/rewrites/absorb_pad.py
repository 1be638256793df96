"""Zero padding before a convolution becomes the convolution's own."""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.graph import Node


def absorb_pad(builder: Builder, node: Node) -> bool:
    if node.op != "Conv" or node.attributes["auto_pad"] != "NOTSET" or "pads" not in node.attributes:
        return False
    pad = builder.maker(node.inputs[0], "Pad")
    if pad is None or pad.attributes["mode"] != "constant":
        return False
    rank = len(node.attributes["pads"]) // 2 + 2
    amounts, value, axes = (
        builder.operand(pad, 1),
        builder.operand(pad, 2, 0),
        builder.operand(pad, 3, range(rank)),
    )
    if amounts is None or value is None or axes is None or value.any():
        return False
    pads = np.zeros((2, rank), np.int64)
    pads[:, axes] = amounts.reshape(2, -1)
    if pads[:, :2].any() or pads.min() < 0:
        return False
    total = pads[:, 2:].ravel() + node.attributes["pads"]
    builder.add_changed(node, [pad.inputs[0], *node.inputs[1:]], pads=total.tolist())
    return True
