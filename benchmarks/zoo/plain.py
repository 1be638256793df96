"""Stacks of 3x3 convolutions: VGG and U-Net."""

import onnx

from slicewright.pipeline.frontend.zoo.builder import Tensor
from slicewright.targets.errors import SlicewrightError

from .builder import Builder

_UNET_LEVELS = 4
_UNET_CLASSES = 2


def vgg16(batch: int = 1, size: int = 224, seed: int = 0) -> onnx.ModelProto:
    net = Builder("vgg16", batch, size, seed)
    x = net.input
    for channels, count in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(count):
            x = net.activate(net.conv(x, channels, 3))
        x = net.max_pool(x, 2, 2)
    x = net.flatten(x)
    for _ in range(2):
        x = net.activate(net.dense(x, 4096))
    return net.finish(net.dense(x, 1000))


def unet(batch: int = 1, size: int = 256, seed: int = 0, base: int = 64) -> onnx.ModelProto:
    """The classic U-Net, padded: 64 to 1024 channels, with transposed convolutions on the way up."""
    net = Builder("unet", batch, size, seed)
    x, skips = _contract(net, base)
    for skip in reversed(skips):
        x = net.conv_transpose(x, skip.channels, 2)
        x = _double_conv(net, net.concat([skip, x]), skip.channels)
    return net.finish(net.conv(x, _UNET_CLASSES, 1))


def unet_bilinear(batch: int = 1, size: int = 256, seed: int = 0, base: int = 32) -> onnx.ModelProto:
    """A lighter U-Net that interpolates on the way up."""
    net = Builder("unet_bilinear", batch, size, seed)
    x, skips = _contract(net, base)
    for skip in reversed(skips):
        x = _double_conv(net, net.concat([skip, net.upsample(x, 2)]), skip.channels)
    return net.finish(net.conv(x, _UNET_CLASSES, 1))


def _double_conv(net: Builder, x: Tensor, channels: int) -> Tensor:
    return net.conv_norm(net.conv_norm(x, channels, 3), channels, 3)


def _contract(net: Builder, base: int) -> tuple[Tensor, list[Tensor]]:
    size = net.input.shape[2]
    if size % 2**_UNET_LEVELS:
        raise SlicewrightError(f"A U-Net's size must be a multiple of {2**_UNET_LEVELS}, not {size}")
    x = _double_conv(net, net.input, base)
    skips = []
    for _ in range(_UNET_LEVELS):
        skips.append(x)
        x = _double_conv(net, net.max_pool(x, 2, 2), 2 * x.channels)
    return x, skips
