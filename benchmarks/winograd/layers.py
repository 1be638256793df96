"""The distinct 3x3 layers of stride 1 in the zoo's networks, as (input channels, output channels, side)."""

from typing import Any

from slicewright.schedules.winograd.layer import KernelLayer

Size = tuple[int, int, int]

RESNET = [(64, 64, 56), (128, 128, 28), (256, 256, 14), (512, 512, 7)]  # of ResNet-18 and of ResNet-50
RESNET18_COUNTS = (4, 3, 3, 3)


def _contracting(widths: list[int], side: int) -> list[Size]:
    pairs = zip([3, *widths], widths, strict=False)
    sizes = [(c, k, side >> level) for level, (before, k) in enumerate(pairs) for c in (before, k)]
    return list(dict.fromkeys(sizes))


NETWORKS = {
    "resnet": RESNET,
    "vgg16": _contracting([64, 128, 256, 512, 512], 224),
    "unet": _contracting([64, 128, 256, 512, 1024], 256) + [(128 << i, 64 << i, 256 >> i) for i in range(4)],
}


def layer(size: Size, batch: int, **options: Any) -> KernelLayer:
    channels, filters, side = size
    return KernelLayer(
        (batch, channels, side, side), (filters, channels, 3, 3), (1, 1), layout="nhwc", **options
    )


def name(size: Size) -> str:
    return "{} to {}, {}x{}".format(*size, size[2])
