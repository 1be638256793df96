"""The layers that only the benchmark networks have."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper

from slicewright.pipeline.frontend.zoo import builder
from slicewright.pipeline.frontend.zoo.builder import Tensor


class Builder(builder.Builder):
    def conv_transpose(self, x: Tensor, channels: int, factor: int) -> Tensor:
        """Upsample with a filter as large as the stride."""
        filters = self._filters((channels * factor**2, x.channels), x.power)
        weight = self._constant("weight", filters.T.reshape(x.channels, channels, factor, factor))
        name = self._node(
            "ConvTranspose", [x.name, weight, self._uniform("bias", channels, -0.1, 0.1)],
            dilations=[1, 1], group=1, kernel_shape=[factor] * 2, pads=[0] * 4, strides=[factor] * 2,
        )  # fmt: skip
        return Tensor(name, (x.shape[0], channels, x.shape[2] * factor, x.shape[3] * factor))

    def gate(self, x: Tensor, logits: Tensor, hard: bool = False) -> Tensor:
        """Scale each channel of `x` by a sigmoid of `logits`."""
        if hard:
            factor = self._node("HardSigmoid", [logits.name], alpha=1 / 6, beta=0.5)
        else:
            factor = self._node("Sigmoid", [logits.name])
        return Tensor(self._node("Mul", [factor, x.name]), x.shape, x.power * 0.28)

    def halves(self, x: Tensor) -> tuple[Tensor, Tensor]:
        name = self._name("Split")
        outputs = [f"{name}_out{index}" for index in range(2)]
        sizes = self._constant("sizes", np.array([x.channels // 2] * 2, np.int64))
        self._graph.node.append(helper.make_node("Split", [x.name, sizes], outputs, name, axis=1))
        shape = (x.shape[0], x.channels // 2, *x.shape[2:])
        return Tensor(outputs[0], shape, x.power), Tensor(outputs[1], shape, x.power)

    def shuffle(self, x: Tensor, groups: int) -> Tensor:
        """Interleave the channels of `groups` groups."""
        grouped = np.array([x.shape[0], groups, x.channels // groups, *x.shape[2:]], np.int64)
        name = self._node("Reshape", [x.name, self._constant("shape", grouped)])
        name = self._node("Transpose", [name], perm=[0, 2, 1, 3, 4])
        name = self._node("Reshape", [name, self._constant("shape", np.array(x.shape, np.int64))])
        return replace(x, name=name)

    def average_pool(self, x: Tensor, kernel: int) -> Tensor:
        height, width = (self._positions(extent, kernel, kernel) for extent in x.shape[2:])
        name = self._node("AveragePool", [x.name], kernel_shape=[kernel] * 2, strides=[kernel] * 2)
        return Tensor(name, (*x.shape[:2], height, width), x.power * 0.9)

    def local_response_norm(self, x: Tensor) -> Tensor:
        return replace(x, name=self._node("LRN", [x.name], size=5, alpha=1e-4, beta=0.75, bias=1.0))

    def upsample(self, x: Tensor, factor: int, mode: str = "linear") -> Tensor:
        scales = self._constant("scales", np.array([1, 1, factor, factor], np.float32))
        name = self._node(
            "Resize", [x.name, "", scales], mode=mode, coordinate_transformation_mode="half_pixel"
        )
        return Tensor(name, (*x.shape[:2], x.shape[2] * factor, x.shape[3] * factor), x.power * 0.9)

    def join_positions(self, images: Sequence[Tensor]) -> Tensor:
        """The pixels of all the images, along one axis."""
        shape = self._constant("shape", np.array([*images[0].shape[:2], -1], np.int64))
        name = self._node("Concat", [self._node("Reshape", [x.name, shape]) for x in images], axis=2)
        return Tensor(name, (*images[0].shape[:2], sum(x.shape[2] * x.shape[3] for x in images)))


class AnyInputBuilder(Builder):
    """For an input of any shape."""

    def __init__(self, name: str, shape: tuple[int, ...], seed: int) -> None:
        super().__init__(name, shape[0], shape[-1], seed)
        self.input = Tensor("input", shape)
        self._graph.input[0].CopyFrom(helper.make_tensor_value_info("input", TensorProto.FLOAT, shape))
