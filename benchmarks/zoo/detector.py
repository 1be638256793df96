"""A detector in the style of YOLOv8-n, without the decoding of its boxes."""

import onnx

from slicewright.pipeline.frontend.zoo.builder import Tensor

from .builder import Builder


def detector(batch: int = 1, size: int = 640, seed: int = 0) -> onnx.ModelProto:
    """`size` is a multiple of 32. The output holds 64 box values and 80 classes for each position."""
    net = Builder("detector", batch, size, seed)
    x, levels = _conv(net, net.input, 16, 3, 2), []
    for channels, repeats in ((32, 1), (64, 2), (128, 2), (256, 1)):
        x = _stage(net, _conv(net, x, channels, 3, 2), channels, repeats, shortcut=True)
        levels.append(x)
    pooled = [_conv(net, x, 128, 1)]
    for _ in range(3):
        pooled.append(net.max_pool(pooled[-1], 5, 1, pad=2))
    coarse = _conv(net, net.concat(pooled), 256, 1)
    middle = _stage(net, net.concat([net.upsample(coarse, 2, "nearest"), levels[2]]), 128)
    fine = _stage(net, net.concat([net.upsample(middle, 2, "nearest"), levels[1]]), 64)
    middle = _stage(net, net.concat([_conv(net, fine, 64, 3, 2), middle]), 128)
    coarse = _stage(net, net.concat([_conv(net, middle, 128, 3, 2), coarse]), 256)
    return net.finish(net.join_positions([_head(net, x) for x in (fine, middle, coarse)]))


def _conv(net: Builder, x: Tensor, channels: int, kernel: int, stride: int = 1) -> Tensor:
    return net.conv_norm(x, channels, kernel, stride, activation="silu")


def _stage(net: Builder, x: Tensor, channels: int, repeats: int = 1, shortcut: bool = False) -> Tensor:
    parts = list(net.halves(_conv(net, x, channels, 1)))
    for _ in range(repeats):
        y = _conv(net, _conv(net, parts[-1], channels // 2, 3), channels // 2, 3)
        parts.append(net.add(parts[-1], y) if shortcut else y)
    return _conv(net, net.concat(parts), channels, 1)


def _head(net: Builder, x: Tensor) -> Tensor:
    return net.concat([net.conv(_conv(net, _conv(net, x, n, 3), n, 3), n, 1) for n in (64, 80)])
