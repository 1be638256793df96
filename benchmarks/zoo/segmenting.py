"""Segmentation with 3-D filters, and with dilated ones."""

import math

import onnx

from slicewright.pipeline.frontend.zoo.builder import Tensor
from slicewright.targets.errors import SlicewrightError

from .builder import AnyInputBuilder

_LEVELS = 3


class _Builder(AnyInputBuilder):
    def same(self, x: Tensor, channels: int, kernel: int, dilation: int = 1) -> Tensor:
        """A convolution that keeps the size."""
        rank, reach = len(x.shape) - 2, kernel // 2 * dilation
        inside = (1 - (kernel - 1) / kernel * min(reach / x.shape[2], 1)) ** rank
        weight = self._weight((channels, x.channels, *[kernel] * rank), x.power * inside)
        name = self._node(
            "Conv", [x.name, weight], dilations=[dilation] * rank, group=1,
            kernel_shape=[kernel] * rank, pads=[reach] * 2 * rank, strides=[1] * rank,
        )  # fmt: skip
        return Tensor(name, (x.shape[0], channels, *x.shape[2:]))

    def block(self, x: Tensor, channels: int, kernel: int = 3, dilation: int = 1) -> Tensor:
        return self.activate(self.norm(self.same(x, channels, kernel, dilation)))

    def halve(self, x: Tensor) -> Tensor:
        name = self._node("MaxPool", [x.name], kernel_shape=[2] * 3, strides=[2] * 3)
        return Tensor(name, (*x.shape[:2], *(extent // 2 for extent in x.shape[2:])), 2 * x.power)

    def double(self, x: Tensor, channels: int) -> Tensor:
        filters = self._filters((channels * 8, x.channels), x.power).T.reshape(x.channels, channels, 2, 2, 2)
        operands = [x.name, self._constant("weight", filters)]
        name = self._node("ConvTranspose", operands, kernel_shape=[2] * 3, strides=[2] * 3)
        return Tensor(name, (x.shape[0], channels, *(2 * extent for extent in x.shape[2:])))


def unet_3d(batch: int = 1, size: int = 64, seed: int = 0, base: int = 16) -> onnx.ModelProto:
    """A padded 3-D U-Net of 16 to 128 channels, on one scan of `size` cubed."""
    if size % 2**_LEVELS:
        raise SlicewrightError(f"A 3-D U-Net's size must be a multiple of {2**_LEVELS}, not {size}")
    net = _Builder("unet_3d", (batch, 1, size, size, size), seed)
    x, skips = net.block(net.block(net.input, base), base), []
    for _ in range(_LEVELS):
        skips.append(x)
        x = net.block(net.block(net.halve(x), 2 * x.channels), 2 * x.channels)
    for skip in reversed(skips):
        x = net.concat([skip, net.double(x, skip.channels)])
        x = net.block(net.block(x, skip.channels), skip.channels)
    return net.finish(net.same(x, 2, 1))


def dilated_head(batch: int = 1, size: int = 512, seed: int = 0) -> onnx.ModelProto:
    """DeepLabV3's pyramid of dilations without its pooled branch, on ResNet-18's features at stride 8."""
    side = math.ceil(size / 8)
    net = _Builder("dilated_head", (batch, 512, side, side), seed)
    branches = [net.block(net.input, 256, 1), *(net.block(net.input, 256, 3, rate) for rate in (12, 24, 36))]
    return net.finish(net.same(net.block(net.block(net.concat(branches), 256, 1), 256), 21, 1))
