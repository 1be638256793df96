"""Convolutions and pools get explicit sizes, strides, dilations and pads, by ONNX Runtime's rules."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.infer import record_type
from slicewright.pipeline.ir.graph import Node
from slicewright.schedules.sizes import Size, greatest, is_open

WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")


@dataclass
class _Axis:
    extent: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def share(self, total: int, auto_pad: str) -> None:
        """An odd pad's extra element comes last for SAME_UPPER, and otherwise first."""
        self.before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        self.after = total - self.before


def spell_out_windows(builder: Builder, node: Node) -> bool:
    if node.op not in WINDOWED:
        return False
    given, shape = node.attributes, builder.shape(node.inputs[0])
    filters = builder.shape(node.inputs[1]) if node.op.startswith("Conv") else ()
    if shape is None or filters is None:
        return False
    if filters:
        _check_channels(builder, node, shape[1], filters)
    rank = len(shape) - 2
    sizes = filters[2:] or given["kernel_shape"]
    strides, dilations = given.get("strides", (1,) * rank), given.get("dilations", (1,) * rank)
    pads = given.get("pads", (0,) * 2 * rank) if given["auto_pad"] in ("NOTSET", "") else (0,) * 2 * rank
    columns = zip(shape[2:], sizes, strides, dilations, pads[:rank], pads[rank:], strict=True)
    axes = [_Axis(*column) for column in columns]
    if given.get("kernel_shape", sizes) != sizes or min(*sizes, *strides, *dilations) < 1:
        raise ValueError("kernel_shape must be the filters', and sizes, strides and dilations positive")

    wanted: dict[str, object] = {"kernel_shape": sizes, "strides": strides, "dilations": dilations}
    if node.op == "ConvTranspose":
        wanted["output_padding"] = _pad_transposed(node, axes)
    elif given["auto_pad"].startswith("SAME"):
        if not filters and any(axis.reach > axis.size for axis in axes):
            logging.getLogger("slicewright").warning(
                "Pool %r is padded as ONNX Runtime pads it, which is less than the ONNX standard asks with "
                "dilations. Give it explicit pads for the standard's result.",
                node.name,
            )
        for axis in axes:
            steps = -(-axis.extent // axis.stride) - 1
            # For a pool, ONNX Runtime leaves the dilation out, and crops where the pad is below -1.
            total = steps * axis.stride + (axis.reach if filters else axis.size) - axis.extent
            if isinstance(total, Size):
                return _pad_first(builder, node, axes)
            if total < (-1 if axis.dilation == 1 else 0) and not filters:
                return _leave_to_runtime(builder, node, axes)
            axis.share(max(0, total), given["auto_pad"])
    if given.get("ceil_mode") and not is_open(shape[2:]) and _pad_for_ceiling(node, axes):
        wanted["ceil_mode"] = 0
    if not filters and any(max(axis.before, axis.after) >= axis.size for axis in axes):
        return False  # ONNX Runtime would refuse these as explicit pads
    wanted["pads"] = (*(axis.before for axis in axes), *(axis.after for axis in axes))
    wanted |= {"auto_pad": "NOTSET", "output_shape": None}
    if all(given.get(name) == value for name, value in wanted.items()):
        return False
    builder.add_changed(node, **wanted)  # type: ignore[arg-type]
    return True


def _pad_first(builder: Builder, node: Node, axes: list[_Axis]) -> bool:
    """With a stride, the pads of an open extent differ from request to request, so a Pad adds them."""
    if node.op == "AveragePool" or builder.dtype(node.inputs[0]) != "float32" or any(node.outputs[1:]):
        return False
    if node.op == "MaxPool" and any(axis.dilation > 1 or axis.size < axis.stride for axis in axes):
        return False
    for axis in axes:
        total = (-(-axis.extent // axis.stride) - 1) * axis.stride + axis.reach - axis.extent
        axis.share(greatest(total, 0), node.attributes["auto_pad"])
    amounts = [0, 0, *(axis.before for axis in axes), 0, 0, *(axis.after for axis in axes)]
    value = builder.new_constant(
        f"{node.name}/padding", np.array(0 if node.op == "Conv" else -np.inf, np.float32)
    )
    padded = builder.add(
        f"{node.name}/pad", "Pad", [node.inputs[0], builder.integers(node.name, amounts), value]
    )
    builder.add_changed(node, [padded, *node.inputs[1:]], auto_pad="VALID")
    return True


def _leave_to_runtime(builder: Builder, node: Node, axes: list[_Axis]) -> bool:
    """With dilation, the shape that ONNX infers for such a pool is not the one that ONNX Runtime gives."""
    if any(axis.dilation > 1 for axis in axes):
        for name in filter(None, node.outputs):
            kind = builder.graph.type_proto(name)
            kind.tensor_type.ClearField("shape")
            record_type(builder.graph, name, kind)
    return False


def _check_channels(builder: Builder, node: Node, channels: int, filters: Sequence[int]) -> None:
    """ONNX's shape inference leaves these to the run time, where they would be reads out of bounds."""
    groups = node.attributes["group"]
    reads, writes = (
        (filters[1] * groups, filters[0]) if node.op == "Conv" else (filters[0], filters[1] * groups)
    )
    if reads != channels or filters[0] % groups:
        raise ValueError(f"filters {list(filters)} in {groups} group(s) cannot read {channels} channels")
    if len(node.inputs) > 2 and builder.shape(node.inputs[2]) not in (None, (writes,)):
        raise ValueError(f"the bias must have {writes} values")


def _pad_transposed(node: Node, axes: list[_Axis]) -> tuple[int, ...]:
    """Set the pads that give the asked output shape, and return the output padding."""
    given = node.attributes
    extra = list(given.get("output_padding", (0,) * len(axes)))
    for index, axis in enumerate(axes):
        full = (axis.extent - 1) * axis.stride + axis.reach + extra[index]
        if "output_shape" in given:
            excess = full - given["output_shape"][index - len(axes)]
            axis.share(max(0, excess), given["auto_pad"])
            extra[index] += max(0, -excess)
        elif given["auto_pad"].startswith("SAME"):
            axis.share(max(0, full - axis.extent * axis.stride), given["auto_pad"])
    return tuple(extra)


def _pad_for_ceiling(node: Node, axes: list[_Axis]) -> bool:
    """Replace `ceil_mode` by padding at the end, unless that padding would count in a mean."""
    needed = []
    for axis in axes:
        steps = -(-(axis.extent + axis.before + axis.after - axis.reach) // axis.stride)
        if steps * axis.stride >= axis.extent + axis.before:
            steps -= 1  # a window may not start in the padding
        needed.append(max(axis.after, steps * axis.stride + axis.reach - axis.extent - axis.before))
    for axis, after in zip(axes, needed, strict=True):
        if after > axis.after and (node.attributes.get("count_include_pad") or after >= axis.size):
            return False
    for axis, after in zip(axes, needed, strict=True):
        axis.after = after
    return True
