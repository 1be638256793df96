"""Networks of depthwise and pointwise convolutions."""

from functools import partial

import onnx

from slicewright.pipeline.frontend.zoo.builder import Activation, Tensor
from slicewright.pipeline.frontend.zoo.networks import inverted_residual

from .builder import Builder


def mobilenetv3(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    """The large variant."""
    net = Builder("mobilenetv3", batch, size, seed)
    x = net.conv_norm(net.input, 16, 3, 2, activation="hardswish")
    # Channels when expanded, channels out, kernel, stride, channels when squeezed.
    blocks = [
        (16, 16, 3, 1, 0), (64, 24, 3, 2, 0), (72, 24, 3, 1, 0),
        (72, 40, 5, 2, 24), (120, 40, 5, 1, 32), (120, 40, 5, 1, 32),
        (240, 80, 3, 2, 0), (200, 80, 3, 1, 0), (184, 80, 3, 1, 0), (184, 80, 3, 1, 0),
        (480, 112, 3, 1, 120), (672, 112, 3, 1, 168),
        (672, 160, 5, 2, 168), (960, 160, 5, 1, 240), (960, 160, 5, 1, 240),
    ]  # fmt: skip
    for expanded, channels, kernel, stride, squeezed in blocks:
        activation: Activation = "relu" if channels < 80 else "hardswish"
        gate = partial(_squeeze_and_excite, net, squeezed, smooth=False)
        x = inverted_residual(net, x, expanded, channels, kernel, stride, activation, gate)
    x = net.flatten(net.global_pool(net.conv_norm(x, 960, 1, activation="hardswish")))
    return net.finish(net.dense(net.activate(net.dense(x, 1280), "hardswish"), 1000))


def efficientnet_b0(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    net = Builder("efficientnet_b0", batch, size, seed)
    x = net.conv_norm(net.input, 32, 3, 2, activation="silu")
    stages = [
        (1, 16, 1, 3, 1), (6, 24, 2, 3, 2), (6, 40, 2, 5, 2), (6, 80, 3, 3, 2),
        (6, 112, 3, 5, 1), (6, 192, 4, 5, 2), (6, 320, 1, 3, 1),
    ]  # fmt: skip
    for expansion, channels, count, kernel, stride in stages:
        for block in range(count):
            expanded = expansion * x.channels
            gate = partial(_squeeze_and_excite, net, x.channels // 4, smooth=True)
            x = inverted_residual(net, x, expanded, channels, kernel, 1 if block else stride, "silu", gate)
    return net.classify(net.conv_norm(x, 1280, 1, activation="silu"))


def shufflenetv2(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    """The 1.0x variant."""
    net = Builder("shufflenetv2", batch, size, seed)
    x = net.max_pool(net.conv_norm(net.input, 24, 3, 2), 3, 2, pad=1)
    for half, count in [(58, 4), (116, 8), (232, 4)]:
        for block in range(count):
            if block == 0:
                left, right = _separable(net, x, half, 2), x
            else:
                left, right = net.halves(x)
            right = _separable(net, net.conv_norm(right, half, 1), half, 1 if block else 2)
            x = net.shuffle(net.concat([left, right]), 2)
    return net.classify(net.conv_norm(x, 1024, 1))


def _separable(net: Builder, x: Tensor, channels: int, stride: int) -> Tensor:
    x = net.conv_norm(x, x.channels, 3, stride, groups=x.channels, activation=None)
    return net.conv_norm(x, channels, 1)


def _squeeze_and_excite(net: Builder, squeezed: int, x: Tensor, smooth: bool) -> Tensor:
    """A block with no `squeezed` channels has no such gate."""
    if not squeezed:
        return x
    summary = net.activate(net.conv(net.global_pool(x), squeezed, 1), "silu" if smooth else "relu")
    return net.gate(x, net.conv(summary, x.channels, 1), hard=not smooth)
