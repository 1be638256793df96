"""A constant scale before a convolution folds into it. So does a moderate shift before a pointwise one."""

from collections.abc import Iterator

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.patterns import along_axis, is_moderate_scale, is_moderate_shift
from slicewright.pipeline.ir.graph import Node


def absorb_input_scales(builder: Builder, node: Node) -> bool:
    if node.op != "Conv" or builder.shape(node.inputs[0]) is None or node.name in builder.exact:
        return False
    filters, bias = builder.operand(node, 1), builder.operand(node, 2, np.float32(0))
    if filters is None or bias is None:
        return False
    pointwise = set(filters.shape[2:]) == {1} and not any(node.attributes["pads"])
    groups = node.attributes["group"]

    def times(values: np.ndarray) -> np.ndarray:
        spread = values.reshape(groups, -1).repeat(len(filters) // groups, axis=0)
        return filters * spread.reshape(spread.shape + (1,) * (filters.ndim - 2))

    def takes(scale: np.ndarray, shift: np.ndarray) -> bool:
        """Only a scale tells how widely the values spread. Without one, any shift may cancel most digits."""
        return not shift.any() or (
            pointwise and (np.abs(scale) != 1).any() and is_moderate_shift(times(shift))
        )

    foldable = [affine for affine in _affine_forms(builder, node.inputs[0]) if takes(*affine[1:])]
    if not foldable:
        return False
    source, scale, shift = foldable[-1]
    inputs = [source, builder.new_constant(f"{node.inputs[1]}/scaled", times(scale))]
    if shift.any():
        offset = times(shift).reshape(len(filters), -1).sum(axis=1, dtype=np.float64)
        inputs.append(builder.new_constant(f"{node.name}/bias", (bias + offset).astype(np.float32)))
    else:
        inputs += node.inputs[2:]
    builder.add_changed(node, inputs)
    return True


def _affine_forms(builder: Builder, name: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """The tensor as `x * scale + shift` for ever earlier x, as long as scale and shift stay moderate."""
    scale, shift = np.ones((), np.float32), np.zeros((), np.float32)
    while builder.readers[name] == 1 and (earlier := builder.maker(name, "Add", "Sub", "Mul", "Div")):
        if (affine := along_axis(builder, earlier, 1)) is None:
            return
        name, scale, shift = affine[0], scale * affine[1], scale * affine[2] + shift
        if not (is_moderate_scale(scale) and is_moderate_shift(shift)):
            return
        yield name, scale, shift
