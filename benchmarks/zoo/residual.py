"""ResNet and ResNeXt."""

from functools import partial

import onnx

from slicewright.pipeline.frontend.zoo.builder import Builder, Tensor
from slicewright.pipeline.frontend.zoo.networks import resnet


def resnet50(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    return resnet(Builder("resnet50", batch, size, seed), _bottleneck, (3, 4, 6, 3))


def resnet50_deep(batch: int = 1, size: int = 224, seed: int = 0, times: int = 10) -> onnx.ModelProto:
    """ResNet-50 with `times` as many blocks in each stage, to see how compile time grows with depth."""
    blocks = [count * times for count in (3, 4, 6, 3)]
    return resnet(Builder("resnet50_deep", batch, size, seed), _bottleneck, blocks)


def resnext50(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    """The 32x4d variant."""
    branch = partial(_bottleneck, groups=32, widen=2)
    return resnet(Builder("resnext50", batch, size, seed), branch, (3, 4, 6, 3))


def _bottleneck(
    net: Builder, x: Tensor, width: int, stride: int, gain: float, groups: int = 1, widen: int = 1
) -> Tensor:
    x = net.conv_norm(x, width * widen, 1)
    x = net.conv_norm(x, width * widen, 3, stride, groups=groups)
    return net.conv_norm(x, 4 * width, 1, activation=None, gain=gain)
