"""Writes ONNX graphs layer by layer, with seeded weights that keep activations near unit size."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from slicewright.targets.errors import SlicewrightError

OPSET = 17
IR_VERSION = 8

Activation = Literal["relu", "relu6", "silu", "hardswish"]

# The share of a unit Gaussian's mean square that each activation lets through.
_POWER_KEPT = {"relu": 0.5, "relu6": 0.5, "silu": 0.38, "hardswish": 0.36}


@dataclass(frozen=True)
class Tensor:
    """A value of the graph. `power` estimates its mean square, which the next weights divide out."""

    name: str
    shape: tuple[int, ...]
    power: float = 1.0

    @property
    def channels(self) -> int:
        return self.shape[1]


class Builder:
    """Collects the nodes and weights of one image network, whose tensors are `input` and `output`."""

    def __init__(self, name: str, batch: int, size: int, seed: int) -> None:
        if batch < 1 or size < 1:
            raise SlicewrightError(f"{name}: batch and size must be at least 1, not {batch} and {size}")
        self.input = Tensor("input", (batch, 3, size, size))
        self._random = np.random.default_rng(seed)
        self._counts: Counter[str] = Counter()
        self._model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="slicewright")
        self._model.opset_import.append(helper.make_opsetid("", OPSET))
        self._graph = self._model.graph
        self._graph.name = name
        self._graph.input.append(helper.make_tensor_value_info("input", TensorProto.FLOAT, self.input.shape))

    def finish(self, output: Tensor) -> onnx.ModelProto:
        """Return the model. `output` is the result of the last node added."""
        self._graph.node[-1].output[0] = "output"
        self._graph.output.append(helper.make_tensor_value_info("output", TensorProto.FLOAT, output.shape))
        return self._model

    def conv(
        self, x: Tensor, channels: int, kernel: int, stride: int = 1, *,
        groups: int = 1, pad: int | None = None, bias: bool = True,
    ) -> Tensor:  # fmt: skip
        pad = kernel // 2 if pad is None else pad
        height, width = (self._positions(extent + 2 * pad, kernel, stride) for extent in x.shape[2:])
        # On small images a good part of each window is padding, which adds nothing to the sum.
        inside = _share_inside(x.shape[2], kernel, stride, pad) ** 2
        inputs = [x.name, self._weight((channels, x.channels // groups, kernel, kernel), x.power * inside)]
        if bias:
            inputs.append(self._uniform("bias", channels, -0.1, 0.1))
        name = self._node(
            "Conv", inputs, dilations=[1, 1], group=groups,
            kernel_shape=[kernel] * 2, pads=[pad] * 4, strides=[stride] * 2,
        )  # fmt: skip
        return Tensor(name, (x.shape[0], channels, height, width))

    def conv_norm(
        self, x: Tensor, channels: int, kernel: int, stride: int = 1, *,
        groups: int = 1, activation: Activation | None = "relu", gain: float = 1.0,
    ) -> Tensor:  # fmt: skip
        """Convolution, batch normalisation and activation: the usual three."""
        x = self.norm(self.conv(x, channels, kernel, stride, groups=groups, bias=False), gain)
        return self.activate(x, activation) if activation else x

    def dense(self, x: Tensor, features: int) -> Tensor:
        inputs = [
            x.name,
            self._weight((features, x.channels), x.power),
            self._uniform("bias", features, -0.1, 0.1),
        ]
        return Tensor(self._node("Gemm", inputs, alpha=1.0, beta=1.0, transB=1), (x.shape[0], features))

    def norm(self, x: Tensor, gain: float = 1.0) -> Tensor:
        """Batch normalisation to a size of about `gain`."""
        deviation = math.sqrt(x.power)
        inputs = [
            x.name,
            self._uniform("scale", x.channels, 0.8 * gain, 1.17 * gain),
            self._uniform("shift", x.channels, -0.1 * gain, 0.1 * gain),
            self._uniform("mean", x.channels, -0.1 * deviation, 0.1 * deviation),
            self._uniform("variance", x.channels, 0.8 * x.power, 1.2 * x.power),
        ]
        return Tensor(self._node("BatchNormalization", inputs, epsilon=1e-5), x.shape, gain**2)

    def activate(self, x: Tensor, kind: Activation = "relu") -> Tensor:
        if kind == "relu6":
            limits = [self._constant("limit", np.array(limit, np.float32)) for limit in (0, 6)]
            name = self._node("Clip", [x.name, *limits])
        elif kind == "silu":
            name = self._node("Mul", [x.name, self._node("Sigmoid", [x.name])])
        else:
            name = self._node({"relu": "Relu", "hardswish": "HardSwish"}[kind], [x.name])
        return Tensor(name, x.shape, x.power * _POWER_KEPT[kind])

    def add(self, left: Tensor, right: Tensor) -> Tensor:
        return Tensor(self._node("Add", [left.name, right.name]), left.shape, left.power + right.power)

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        channels = sum(part.channels for part in parts)
        power = sum(part.power * part.channels for part in parts) / channels
        name = self._node("Concat", [part.name for part in parts], axis=1)
        return Tensor(name, (parts[0].shape[0], channels, *parts[0].shape[2:]), power)

    def max_pool(self, x: Tensor, kernel: int, stride: int, pad: int = 0, ceil: bool = False) -> Tensor:
        slack = stride - 1 if ceil else 0
        height, width = (self._positions(extent + 2 * pad + slack, kernel, stride) for extent in x.shape[2:])
        name = self._node(
            "MaxPool", [x.name], ceil_mode=int(ceil),
            kernel_shape=[kernel] * 2, pads=[pad] * 4, strides=[stride] * 2,
        )  # fmt: skip
        # Deep in a network neighbouring values are alike, so only the first pooling raises them by much.
        growth = 1.6 * math.sqrt(kernel) if self._counts["MaxPool"] == 1 else 1.3
        return Tensor(name, (*x.shape[:2], height, width), x.power * growth)

    def global_pool(self, x: Tensor) -> Tensor:
        return Tensor(self._node("GlobalAveragePool", [x.name]), (*x.shape[:2], 1, 1), x.power * 0.8)

    def flatten(self, x: Tensor) -> Tensor:
        return Tensor(self._node("Flatten", [x.name], axis=1), (x.shape[0], math.prod(x.shape[1:])), x.power)

    def classify(self, x: Tensor, classes: int = 1000) -> onnx.ModelProto:
        """Finish with the usual head: a global average and one dense layer."""
        return self.finish(self.dense(self.flatten(self.global_pool(x)), classes))

    def _positions(self, extent: int, kernel: int, stride: int) -> int:
        if extent < kernel:
            size = self.input.shape[2]
            raise SlicewrightError(f"{self._graph.name}: size {size} is too small for its layers; raise it")
        return (extent - kernel) // stride + 1

    def _name(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind.lower()}_{self._counts[kind]}"

    def _node(self, op: str, inputs: Sequence[str], **attributes: Any) -> str:
        name = self._name(op)
        self._graph.node.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def _constant(self, kind: str, value: np.ndarray) -> str:
        name = self._name(kind)
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def _uniform(self, kind: str, count: int, low: float, high: float) -> str:
        return self._constant(kind, self._random.uniform(low, high, count).astype(np.float32))

    def _weight(self, shape: tuple[int, ...], input_power: float) -> str:
        return self._constant("weight", self._filters(shape, input_power))

    def _filters(self, shape: tuple[int, ...], input_power: float) -> np.ndarray:
        """Random filters, each of the length that turns an input of this power into one of unit power."""
        rows = self._random.random((shape[0], math.prod(shape[1:])), np.float32)
        rows -= 0.5
        rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows) * input_power)[:, None]
        return rows.reshape(shape)


def _share_inside(extent: int, kernel: int, stride: int, pad: int) -> float:
    """The share of a filter's taps along one axis that fall on the image and not on its padding."""
    taps = np.arange(-pad, extent + pad - kernel + 1, stride)[:, None] + np.arange(kernel)
    return float(np.mean((taps >= 0) & (taps < extent)))
