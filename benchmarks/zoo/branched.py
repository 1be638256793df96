"""Networks whose branches meet in a concatenation."""

from collections.abc import Sequence

import onnx

from slicewright.pipeline.frontend.zoo.builder import Tensor
from slicewright.pipeline.frontend.zoo.networks import conv_relu

from .builder import Builder


def googlenet(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    """As first published, with 5x5 branches and local response normalisation."""
    net = Builder("googlenet", batch, size, seed)
    x = net.local_response_norm(net.max_pool(conv_relu(net, net.input, 64, 7, 2), 3, 2, ceil=True))
    x = net.local_response_norm(conv_relu(net, conv_relu(net, x, 64, 1), 192, 3))
    stages = [
        [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
        [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
    ]
    for stage in stages:
        x = net.max_pool(x, 3, 2, ceil=True)
        for widths in stage:
            x = _inception(net, x, widths)
    return net.classify(x)


def densenet121(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    """Normalises before each convolution, and concatenates all earlier features anew for each layer."""
    net = Builder("densenet121", batch, size, seed)
    x = net.max_pool(net.conv_norm(net.input, 64, 7, 2), 3, 2, pad=1)
    for stage, count in enumerate((6, 12, 24, 16)):
        if stage:
            x = net.average_pool(_norm_relu_conv(net, x, x.channels // 2, 1), 2)
        features = [x]
        for _ in range(count):
            features.append(_norm_relu_conv(net, _norm_relu_conv(net, x, 128, 1), 32, 3))
            x = net.concat(features)
    return net.classify(net.activate(net.norm(x)))


def odd_channels(batch: int = 1, size: int = 150, seed: int = 0) -> onnx.ModelProto:
    """What pruning leaves of a network: no channel count or image size suits a vector width."""
    net = Builder("odd_channels", batch, size, seed)
    x = net.conv_norm(net.conv_norm(net.input, 19, 5, 2), 37, 3)
    for narrow, wide in [(27, 53), (45, 99), (83, 171)]:
        x = net.conv_norm(x, wide, 3, 2)
        y = net.conv_norm(net.conv_norm(x, narrow, 3), wide, 3, activation=None)
        x = net.activate(net.add(x, y))
        depthwise = net.conv_norm(x, wide, 3, groups=wide)
        wide_view = net.conv_norm(net.conv_norm(x, narrow, 1), narrow - 6, 5)
        x = net.concat([net.conv_norm(depthwise, wide + 2, 1), wide_view, net.conv_norm(x, 13, 1)])
    return net.classify(x, 101)


def _norm_relu_conv(net: Builder, x: Tensor, channels: int, kernel: int) -> Tensor:
    return net.conv(net.activate(net.norm(x)), channels, kernel, bias=False)


def _inception(net: Builder, x: Tensor, widths: Sequence[int]) -> Tensor:
    pointwise, before_3x3, after_3x3, before_5x5, after_5x5, pooled = widths
    branches = [
        conv_relu(net, x, pointwise, 1),
        conv_relu(net, conv_relu(net, x, before_3x3, 1), after_3x3, 3),
        conv_relu(net, conv_relu(net, x, before_5x5, 1), after_5x5, 5),
        conv_relu(net, net.max_pool(x, 3, 1, pad=1), pooled, 1),
    ]
    return net.concat(branches)
