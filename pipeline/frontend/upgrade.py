"""Bringing nodes to one recent opset, with local functions inlined.

ONNX's own converter needs the weights in one message and changes the meaning of some operators, such as
Resize. Most versions only add types or attributes; the table at the end lists those that do more.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from slicewright.pipeline.frontend.errors import ModelError
from slicewright.pipeline.frontend.functions import instantiate
from slicewright.pipeline.frontend.protos import (
    FunctionKey,
    Names,
    all_nodes,
    copy_node,
    function_key,
    in_order,
    opset_versions,
    origin_of,
    subgraphs,
)

OLDEST_OPSET = 7
WORKING_OPSET = 21  # 22 adds only bfloat16, and ONNX Runtime lacks its RoiAlign and random operators
NEWEST_OPSET = 28  # the last that ONNX Runtime accepts
_ONLY_WIDENED = {("Gemm", 29)}  # this version only accepts more ranks, and the older one refuses those


@cache
def find_schema(op: str, version: int, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def supported_opset(nodes: Iterable[onnx.NodeProto], version: int) -> int:
    """The supported opset nearest to `version`, provided that these nodes mean the same in it."""
    nearest = min(max(version, OLDEST_OPSET), NEWEST_OPSET)
    if nearest == version:
        return version
    advice = f"Export it with an opset from {OLDEST_OPSET} to {NEWEST_OPSET}."
    if not 1 <= version <= onnx.defs.onnx_opset_version():
        raise ModelError(f"The model uses opset {version}, which is unknown. {advice}")
    for op in {node.op_type for node in all_nodes(nodes) if node.domain in ("", "ai.onnx")}:
        own, other = find_schema(op, version), find_schema(op, nearest)
        if own is None or (op, own.since_version) in _ONLY_WIDENED:
            continue
        if other is None or own.since_version != other.since_version:
            raise ModelError(f"The model uses {op} of opset {version}, which is not supported. {advice}")
    return nearest


def upgrade(
    nodes: Iterable[onnx.NodeProto],
    version: int,
    functions: Mapping[FunctionKey, onnx.FunctionProto],
    names: Names,
) -> Iterator[onnx.NodeProto]:
    """Copies of `nodes`, written for opset `version`, that mean the same in every working opset."""
    for original in nodes:
        node = copy_node(original)
        node.name = origin_of(node).name
        if function := functions.get(function_key(node)):
            inner_version = opset_versions(function.opset_import).get("", version)
            yield from upgrade(instantiate(function, node, names), inner_version, functions, names)
            continue
        for subgraph in subgraphs(node):
            body = list(upgrade(in_order(subgraph.node), version, functions, names))
            labels = Names()
            for inner in body:
                inner.name = labels.fresh(inner.name)  # ONNX Runtime refuses a repeated one
            del subgraph.node[:], subgraph.value_info[:]
            subgraph.node.extend(body)
        if node.domain == "ai.onnx":
            node.domain = ""
        edit = _Edit(node, names)
        changed_in, change = _CHANGES.get(node.op_type, (0, None))
        if change and not node.domain and version < changed_in:
            change(edit)
        yield from (*edit.before, node, *edit.after)


class _Edit:
    """A node being changed, with the new nodes around it."""

    def __init__(self, node: onnx.NodeProto, names: Names) -> None:
        self.node = node
        self.names = names
        self.before: list[onnx.NodeProto] = []
        self.after: list[onnx.NodeProto] = []

    def pop(self, name: str, default: Any = None) -> Any:
        for attribute in self.node.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                self.node.attribute.remove(attribute)
                return value
        return default

    def set(self, **attributes: Any) -> None:
        self.node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())

    def make(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = self.names.fresh(f"{self.node.name}/{op}")
        self.before.append(helper.make_node(op, inputs, [output], output, **attributes))
        return output

    def constant(self, value: Any, dtype: type = np.int64) -> str:
        if value is None:
            return ""
        return self.make("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def like_input(self, value: float | None) -> str:
        if value is None:
            return ""
        return self.make("CastLike", self.constant(value, np.float32), self.node.input[0])

    def then(self, op: str, *inputs: str, **attributes: Any) -> None:
        """Pass the node's result through one more node."""
        result = self.names.fresh(f"{self.node.name}/{self.node.op_type}")
        outputs = [self.node.output[0]]
        self.after.append(helper.make_node(op, [result, *inputs], outputs, outputs[0], **attributes))
        self.node.output[0] = result


def _to_inputs(edit: _Edit, attributes: tuple[str, ...]) -> None:
    edit.node.input.extend([edit.constant(edit.pop(name) or None) for name in attributes])


def _top_k(edit: _Edit) -> None:
    edit.node.input.append(edit.constant([edit.pop("k", 1)]))


def _clip(edit: _Edit) -> None:
    edit.node.input.extend([edit.like_input(edit.pop("min")), edit.like_input(edit.pop("max"))])


def _pad(edit: _Edit) -> None:
    edit.node.input.extend([edit.constant(edit.pop("pads")), edit.like_input(edit.pop("value"))])


def _split(edit: _Edit) -> None:
    if sizes := edit.pop("split"):
        edit.node.input.append(edit.constant(sizes))
    if not any(edit.node.input[1:]):
        edit.set(num_outputs=len(edit.node.output))


def _softmax(edit: _Edit) -> None:
    """Before opset 13, these operators treated all axes from `axis` on as one."""
    axis, source = edit.pop("axis", 1), edit.node.input[0]
    if axis != -1:
        edit.node.input[0] = edit.make("Flatten", source, axis=axis)
        edit.then("Reshape", edit.make("Shape", source), allowzero=1)


def _resize(edit: _Edit) -> None:
    source, *operands = edit.node.input
    scales = operands[0] if operands else edit.constant(edit.pop("scales"), np.float32)
    nearest = edit.pop("mode", b"nearest") == b"nearest"
    common = {"mode": "nearest" if nearest else "linear", "coordinate_transformation_mode": "asymmetric"}
    if nearest and edit.node.op_type == "Resize":
        # ONNX Runtime rounds up along the axes that shrink, and down along those that grow.
        one = edit.constant(1, np.float32)
        edit.then("Resize", "", edit.make("Min", scales, one), nearest_mode="ceil", **common)
        scales = edit.make("Max", scales, one)
    edit.node.op_type = "Resize"
    edit.node.input[:] = [source, "", scales]
    edit.set(nearest_mode="floor", **common)


def _dropout(edit: _Edit) -> None:
    edit.pop("ratio")


def _batch_norm(edit: _Edit) -> None:
    if not edit.pop("spatial", 1):  # every position has statistics of its own
        source, *statistics = edit.node.input
        flat = [edit.make("Reshape", name, edit.constant([-1])) for name in statistics]
        edit.node.input[:] = [edit.make("Flatten", source), *flat]
        edit.then("Reshape", edit.make("Shape", source))
    if any(edit.node.output[1:]):
        edit.set(training_mode=1)
        edit.node.output[:] = [*edit.node.output, ""][:3]
    else:
        del edit.node.output[1:]


def _group_norm(edit: _Edit) -> None:
    """Scale and bias had one value a group, and now have one a channel."""
    groups = edit.pop("num_groups", 1)
    edit.set(num_groups=groups)
    channels = edit.make("Shape", edit.node.input[0], start=1, end=2)
    repeats = edit.make("Div", channels, edit.constant([groups]))
    for position in (1, 2):
        column = edit.make("Reshape", edit.node.input[position], edit.constant([-1, 1]))
        edit.node.input[position] = edit.make("Reshape", edit.make("Expand", column, repeats), channels)


def _scatter(edit: _Edit) -> None:
    edit.node.op_type = "ScatterElements"


def _roi_align(edit: _Edit) -> None:
    edit.set(coordinate_transformation_mode="output_half_pixel")


def _grid_sample(edit: _Edit) -> None:
    edit.set(mode=edit.pop("mode", b"bilinear").removeprefix(b"bi"))


def _dft(edit: _Edit) -> None:
    edit.node.input[:] = [*[*edit.node.input, ""][:2], edit.constant(edit.pop("axis", 1))]


def _scan(edit: _Edit) -> None:
    raise ModelError(f"Node {edit.node.name!r} is a Scan of opset 8. Export the model with opset 9 or later.")


_axes = partial(_to_inputs, attributes=("axes",))
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")

# By operator: the first opset that needs no change, and the change.
_CHANGES: dict[str, tuple[int, Callable[[_Edit], None] | None]] = {
    "BatchNormalization": (14, _batch_norm),
    "Clip": (11, _clip),
    "DFT": (20, _dft),
    "Dropout": (12, _dropout),
    "GridSample": (20, _grid_sample),
    "GroupNormalization": (21, _group_norm),
    "Hardmax": (13, _softmax),
    "LogSoftmax": (13, _softmax),
    "Pad": (11, _pad),
    "ReduceSum": (13, _axes),
    "Resize": (11, _resize),
    "RoiAlign": (16, _roi_align),
    "Scan": (9, _scan),
    "Scatter": (11, _scatter),
    "Slice": (10, partial(_to_inputs, attributes=("starts", "ends", "axes"))),
    "Softmax": (13, _softmax),
    "Split": (18, _split),
    "Squeeze": (13, _axes),
    "TopK": (10, _top_k),
    "Unsqueeze": (13, _axes),
    "Upsample": (10, _resize),
    **{f"Reduce{kind}": (18, _axes) for kind in _REDUCTIONS},
}
