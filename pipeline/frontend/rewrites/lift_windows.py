"""1-D convolutions and pools become 2-D ones over an image of one row."""

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.spell_out_windows import WINDOWED
from slicewright.pipeline.ir.graph import Node

_GLOBAL = ("GlobalAveragePool", "GlobalMaxPool")
_ELEMENTWISE = frozenset(
    ("Add", "Sub", "Mul", "Div", "Relu", "LeakyRelu", "PRelu", "Clip", "Gelu", "HardSwish", "Sigmoid", "Tanh")
)


def lift_windows(builder: Builder, node: Node) -> bool:
    if node.op not in (*WINDOWED, *_GLOBAL) or any(node.outputs[1:]):
        return False
    shape, given = builder.shape(node.outputs[0]), node.attributes
    if shape is None or len(shape) != 3 or any(builder.shape(name) is None for name in node.inputs):
        return False
    changes: dict[str, tuple[int, ...]] = {}
    if node.op in WINDOWED:
        if given["auto_pad"] != "NOTSET" or "pads" not in given:
            return False
        changes = {
            name: (1, *given[name]) for name in ("kernel_shape", "strides", "dilations") if name in given
        }
        changes["pads"] = (0, given["pads"][0], 0, given["pads"][1])
        if "output_padding" in given:
            changes["output_padding"] = (0, *given["output_padding"])
    inputs = [*(_lifted(builder, node, name) for name in node.inputs[:2]), *node.inputs[2:]]
    _add_lifted(builder, node, inputs, changes)
    return True


def sink_reshape(builder: Builder, node: Node) -> bool:
    """Keep what follows a lifted node in 2-D, where it can fold or fuse into that node."""
    if node.op == "Reshape" and (image := _image_of(builder, node.inputs[0])):
        if builder.shape(image) != builder.shape(node.outputs[0]):
            return False
        builder.readers[image] += builder.readers[node.outputs[0]]
        builder.alias(node.outputs[0], image)
        return True
    if node.op not in _ELEMENTWISE or len(builder.shape(node.outputs[0]) or ()) != 3:
        return False
    variables = [name for name in node.inputs if name and name not in builder.graph.constants]
    images = {name: _image_of(builder, name) for name in variables}
    if not images or not all(images.values()):
        return False
    for name, image in images.items():
        builder.readers[image or ""] = max(builder.readers[image or ""], builder.readers[name])
    _add_lifted(builder, node, [images.get(name) or _lifted(builder, node, name) for name in node.inputs], {})
    return True


def _image_of(builder: Builder, name: str) -> str | None:
    """The one-row image that a rank-3 tensor is a reshape of."""
    reshape, shape = builder.maker(name, "Reshape"), builder.shape(name)
    if (
        reshape
        and shape
        and len(shape) == 3
        and builder.shape(reshape.inputs[0]) == (*shape[:2], 1, shape[2])
    ):
        return reshape.inputs[0]
    return None


def _lifted(builder: Builder, node: Node, name: str) -> str:
    shape = builder.shape(name)
    if shape is None or len(shape) < 2:
        return name
    lifted = (*shape[:-1], 1, shape[-1])
    if name in builder.graph.constants:
        constant = builder.new_constant(f"{name}/2d", builder.graph.constants[name].reshape(lifted))
        if steps := builder.graph.dequantised.get(name):
            builder.graph.dequantised[constant] = steps.rearranged(lambda array: array.reshape(lifted))
        return constant
    return builder.reshape(f"{node.name}/to_2d", name, lifted)


def _add_lifted(builder: Builder, node: Node, inputs: list[str], changes: dict) -> None:
    output = node.outputs[0]
    image = builder.names.fresh(f"{output}/2d")
    builder.readers[image] = builder.readers[output]
    builder.add_changed(node, inputs, [image], **changes)
    builder.reshape(f"{node.name}/to_1d", image, builder.graph.types[output].shape, output)
