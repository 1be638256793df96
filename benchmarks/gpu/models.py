"""The networks to check, with seeded weights that compress to almost nothing, however they are packed."""

import numpy as np
import onnx
from onnx import numpy_helper
from zoo import NETWORKS

from gpu import transformers
from slicewright.targets.errors import SlicewrightError

_BERT_LENGTH = 128
_PERIOD = 509  # a prime, so no slip of an index by a tile's size lands on equal weights

_ATTENTION = """
<ir_version: 9, opset_import: ["": 20]>
attention (int64[{batch}, {length}] input) => (float[{batch}, {length}, 192] output)
<int64[4] heads = {{0, 0, 3, 64}}, int64[3] joined = {{0, 0, 192}}> {{
    embedded = Gather(table, input)
    x = LayerNormalization(embedded, scale)
    q = MatMul(x, query)
    q_heads = Reshape(q, heads)
    x_heads = Reshape(x, heads)
    queries = Transpose<perm = [0, 2, 1, 3]>(q_heads)
    keys = Transpose<perm = [0, 2, 3, 1]>(x_heads)
    values = Transpose<perm = [0, 2, 1, 3]>(x_heads)
    scores = MatMul(queries, keys)
    shares = Softmax(scores)
    mixed = MatMul(shares, values)
    by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
    merged = Reshape(by_token, joined)
    projected = MatMul(merged, projection)
    output = Gelu(projected)
}}
"""


def make_model(name: str, size: int, batch: int) -> onnx.ModelProto:
    if name == "attention":
        return _attention(size, batch)
    if name == "vit":
        model = transformers.vit(batch, size)
    elif name == "bert":
        model = transformers.bert(batch, min(size, _BERT_LENGTH))
    elif name in NETWORKS:
        # The usual U-Net repeats VGG's layers, and has four times the weights to pack.
        model = NETWORKS[name](batch=batch, size=size, **({"base": 32} if name == "unet" else {}))
    else:
        known = ", ".join(["attention", "bert", "vit", *NETWORKS])
        raise SlicewrightError(f"There is no network {name}. Choose among {known}.")
    norms = [node for node in model.graph.node if node.op_type == "BatchNormalization"]
    # A normalisation's factor is folded into the filters, which only keep repeating if it is one number.
    factors = {node.input[position] for node in norms for position in (1, 4)}
    random = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        array = numpy_helper.to_array(tensor)
        if tensor.name in factors:
            tensor.CopyFrom(numpy_helper.from_array(np.full_like(array, array.mean()), tensor.name))
        elif array.ndim >= 2 and array.size > 4096:
            tensor.CopyFrom(numpy_helper.from_array(_repeating(array, random), tensor.name))
    return model


def with_open_sizes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Its batch, and a text's length or a U-Net's height and width."""
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    axes = opened.graph.input[0].type.tensor_type.shape.dim
    for number, axis in enumerate(axes):
        if number == 0 or len(axes) == 2 or (number > 1 and "unet" in model.graph.name):
            axis.dim_param = f"size_{number}"
    del opened.graph.value_info[:]
    for output in opened.graph.output:
        output.type.tensor_type.ClearField("shape")
    return opened


def other_shapes(model: onnx.ModelProto) -> list[tuple[int, ...]]:
    """For the input of a model `with_open_sizes`. A U-Net halves its images four times."""
    axes = model.graph.input[0].type.tensor_type.shape.dim
    choices = (
        ((3, 37), (1, 1), (2, 300)) if len(axes) == 2 else ((3, 0, 48, 80), (1, 0, 16, 16), (5, 0, 112, 32))
    )
    return [
        tuple(axis.dim_value or size for axis, size in zip(axes, sizes, strict=True)) for sizes in choices
    ]


def _repeating(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Weights as large, in which every input channel has one cycle of filters, from another start."""
    cycle = random.standard_normal((_PERIOD, *weights.shape[2:]))
    cycle = ((cycle - cycle.mean(axis=0)) * weights[:64].std()).astype(np.float32)
    outputs, inputs = (np.arange(extent, dtype=np.int32) for extent in weights.shape[:2])
    return cycle[(outputs[:, None] + 37 * inputs) % _PERIOD]


def _attention(length: int, batch: int) -> onnx.ModelProto:
    """What the image networks lack: a lookup, a normalisation, products of two tensors, and a softmax."""
    model = onnx.parser.parse_model(_ATTENTION.format(batch=batch, length=length))
    random = np.random.default_rng(0)
    shapes = {"table": (256, 192), "scale": (192,), "query": (192, 192), "projection": (192, 192)}
    for name, shape in shapes.items():
        weights = random.standard_normal(shape) / (1 if name == "scale" else 30)
        model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), name))
    return model
