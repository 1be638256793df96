"""ResNet and ResNeXt."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import onnx

from slicewright.pipeline.frontend.zoo.builder import Builder, Tensor

# (builder, input, stage width, stride, gain) -> the branch that is added to the shortcut
Branch = Callable[[Builder, Tensor, int, int, float], Tensor]


def resnet18(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    return _resnet(Builder("resnet18", batch, size, seed), _basic, (2, 2, 2, 2))


def resnet50(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    return _resnet(Builder("resnet50", batch, size, seed), _bottleneck, (3, 4, 6, 3))


def resnet50_deep(batch: int = 1, size: int = 224, seed: int = 0, times: int = 10) -> onnx.ModelProto:
    """ResNet-50 with `times` as many blocks in each stage, to see how compile time grows with depth."""
    blocks = [count * times for count in (3, 4, 6, 3)]
    return _resnet(Builder("resnet50_deep", batch, size, seed), _bottleneck, blocks)


def resnext50(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    """The 32x4d variant."""
    branch = partial(_bottleneck, groups=32, widen=2)
    return _resnet(Builder("resnext50", batch, size, seed), branch, (3, 4, 6, 3))


def _basic(net: Builder, x: Tensor, width: int, stride: int, gain: float) -> Tensor:
    x = net.conv_norm(x, width, 3, stride)
    return net.conv_norm(x, width, 3, activation=None, gain=gain)


def _bottleneck(
    net: Builder, x: Tensor, width: int, stride: int, gain: float, groups: int = 1, widen: int = 1
) -> Tensor:
    x = net.conv_norm(x, width * widen, 1)
    x = net.conv_norm(x, width * widen, 3, stride, groups=groups)
    return net.conv_norm(x, 4 * width, 1, activation=None, gain=gain)


def _resnet(net: Builder, branch: Branch, blocks: Sequence[int]) -> onnx.ModelProto:
    x = net.max_pool(net.conv_norm(net.input, 64, 7, 2), 3, 2, pad=1)
    for stage, count in enumerate(blocks):
        # A stage's branches together weigh as much as its shortcut, however many there are.
        gain = 1 / math.sqrt(count)
        for block in range(count):
            stride = 2 if stage > 0 and block == 0 else 1
            y = branch(net, x, 64 << stage, stride, gain)
            if y.shape != x.shape:
                x = net.activate(net.add(y, net.conv_norm(x, y.channels, 1, stride, activation=None)))
            else:
                # This shortcut is positive already, so the ReLU takes away only a part of the branch.
                x = replace(net.activate(net.add(y, x)), power=x.power + 0.7 * y.power)
    return net.classify(x)
