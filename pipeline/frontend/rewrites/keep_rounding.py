"""`x * scale + shift` with a large shift rounds its product, as the model says and ONNX Runtime does.

A kernel would fuse the two into one multiply-add, which does not. Where the shift cancels a large mean, that
one rounding is a large part of the result.
"""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.patterns import along_axis, is_moderate_shift
from slicewright.pipeline.ir.graph import Node


def keep_rounding(builder: Builder, node: Node) -> bool:
    affine = along_axis(builder, node, 1) or along_axis(builder, node, -1)
    if affine is None or is_moderate_shift(affine[2]) or not builder.maker(affine[0], "Mul"):
        return False
    # This maximum changes no value, but stands between the two.
    lowest = builder.new_constant(f"{node.name}/lowest", np.array(-np.inf, np.float32))
    rounded = builder.add(f"{node.name}/round", "Max", [affine[0], lowest])
    builder.add_changed(node, [rounded if name == affine[0] else name for name in node.inputs])
    return True
