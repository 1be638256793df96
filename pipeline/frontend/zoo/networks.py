"""ResNet-18, MobileNetV2 and SqueezeNet, and the blocks that they are made of."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx

from slicewright.pipeline.frontend.zoo.builder import Activation, Builder, Tensor

# (builder, input, stage width, stride, gain) -> the branch that is added to the shortcut
Branch = Callable[[Builder, Tensor, int, int, float], Tensor]


def resnet18(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    return resnet(Builder("resnet18", batch, size, seed), _basic, (2, 2, 2, 2))


def mobilenetv2(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    net = Builder("mobilenetv2", batch, size, seed)
    x = net.conv_norm(net.input, 32, 3, 2, activation="relu6")
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2)]
    for expansion, channels, count, stride in [*stages, (6, 320, 1, 1)]:
        for block in range(count):
            x = inverted_residual(
                net, x, expansion * x.channels, channels, 3, 1 if block else stride, "relu6"
            )
    return net.classify(net.conv_norm(x, 1280, 1, activation="relu6"))


def squeezenet(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    """Version 1.1."""
    net = Builder("squeezenet", batch, size, seed)
    x = net.activate(net.conv(net.input, 64, 3, 2, pad=0))
    for stage in [(16, 16), (32, 32), (48, 48, 64, 64)]:
        x = net.max_pool(x, 3, 2, ceil=True)
        for squeezed in stage:
            x = conv_relu(net, x, squeezed, 1)
            x = net.concat([conv_relu(net, x, 4 * squeezed, kernel) for kernel in (1, 3)])
    return net.finish(net.flatten(net.global_pool(conv_relu(net, x, 1000, 1))))


def resnet(net: Builder, branch: Branch, blocks: Sequence[int]) -> onnx.ModelProto:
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


def _basic(net: Builder, x: Tensor, width: int, stride: int, gain: float) -> Tensor:
    x = net.conv_norm(x, width, 3, stride)
    return net.conv_norm(x, width, 3, activation=None, gain=gain)


def inverted_residual(
    net: Builder,
    x: Tensor,
    expanded: int,
    channels: int,
    kernel: int,
    stride: int,
    activation: Activation,
    gate: Callable[[Tensor], Tensor] = lambda y: y,
) -> Tensor:
    y = x if expanded == x.channels else net.conv_norm(x, expanded, 1, activation=activation)
    y = net.conv_norm(y, expanded, kernel, stride, groups=expanded, activation=activation)
    y = gate(y)
    if stride == 1 and channels == x.channels:
        return net.add(x, net.conv_norm(y, channels, 1, activation=None, gain=0.5))
    return net.conv_norm(y, channels, 1, activation=None)


def conv_relu(net: Builder, x: Tensor, channels: int, kernel: int, stride: int = 1) -> Tensor:
    return net.activate(net.conv(x, channels, kernel, stride))
