"""A ViT-S/16 and an encoder of BERT-base's shape, with seeded weights."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_HEAD = 64
_PATCH = 16
WORDS = 1024  # a small vocabulary packs better, and takes the same time


class _Encoder:
    def __init__(self, width: int) -> None:
        self._width, self._random = width, np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []

    def add(self, op: str, *operands: str | np.ndarray, **attributes: object) -> str:
        name, inputs = f"{op.lower()}_{len(self._nodes)}", []
        for number, operand in enumerate(operands):
            inputs.append(operand if isinstance(operand, str) else f"{name}.{number}")
            if not isinstance(operand, str):
                self._weights.append(numpy_helper.from_array(operand, inputs[-1]))
        self._nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weights(self, *shape: int, spread: float = 0.02) -> np.ndarray:
        return self._random.standard_normal(shape, np.float32) * np.float32(spread)

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        return self.add("Add", self.add("MatMul", x, self.weights(inputs, outputs)), self.weights(outputs))

    def normalised(self, x: str) -> str:
        return self.add("LayerNormalization", x, 1 + self.weights(self._width), self.weights(self._width))

    def attention(self, x: str) -> str:
        width, heads = self._width, np.int64([0, 0, self._width // _HEAD, _HEAD])
        queries, keys, values = (
            self.add("Transpose", self.add("Reshape", self.dense(x, width, width), heads), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.add("Mul", self.add("MatMul", queries, keys), np.array(_HEAD**-0.5, np.float32))
        mixed = self.add("MatMul", self.add("Softmax", scores, axis=-1), values)
        joined = self.add("Reshape", self.add("Transpose", mixed, perm=[0, 2, 1, 3]), np.int64([0, 0, width]))
        return self.dense(joined, width, width)

    def feed_forward(self, x: str) -> str:
        width = self._width
        return self.dense(self.add("Gelu", self.dense(x, width, 4 * width)), 4 * width, width)

    def model(self, name: str, source: onnx.ValueInfoProto, result: str) -> onnx.ModelProto:
        graph = helper.make_graph(
            self._nodes,
            name,
            [source],
            [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)],
            self._weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def vit(batch: int, size: int, layers: int = 12, width: int = 384) -> onnx.ModelProto:
    net = _Encoder(width)
    patches = net.add("Conv", "input", net.weights(width, 3, _PATCH, _PATCH), strides=[_PATCH] * 2)
    x = net.add("Transpose", net.add("Reshape", patches, np.int64([0, width, -1])), perm=[0, 2, 1])
    x = net.add("Add", x, net.weights((size // _PATCH) ** 2, width))
    for _ in range(layers):
        x = net.add("Add", x, net.attention(net.normalised(x)))
        x = net.add("Add", x, net.feed_forward(net.normalised(x)))
    source = helper.make_tensor_value_info("input", TensorProto.FLOAT, [batch, 3, size, size])
    return net.model("vit", source, net.normalised(x))


def bert(batch: int, length: int, layers: int = 12, width: int = 768) -> onnx.ModelProto:
    net = _Encoder(width)
    x = net.normalised(net.add("Gather", net.weights(WORDS, width), "input"))
    for _ in range(layers):
        x = net.normalised(net.add("Add", x, net.attention(x)))
        x = net.normalised(net.add("Add", x, net.feed_forward(x)))
    return net.model("bert", helper.make_tensor_value_info("input", TensorProto.INT64, [batch, length]), x)
