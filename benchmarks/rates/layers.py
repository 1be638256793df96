"""The convolutions that rates are fitted on, and those that they are judged on. No layer is in both."""

from typing import NamedTuple


class Layer(NamedTuple):
    """With a bias, a Relu and the padding that keeps the size."""

    channels: int
    filters: int
    side: int  # of the input
    size: int = 3
    stride: int = 1
    cached: bool = False  # whether its filters stay in the last cache, as a small model's do


# Made up, to cover the range from large, thin images to small, deep ones.
FITTED = [
    *(Layer(*shape) for shape in [(32, 48, 120), (48, 64, 150), (80, 80, 64), (96, 128, 48), (128, 96, 80)]),
    *(
        Layer(*shape)
        for shape in [(160, 160, 20), (192, 256, 32), (320, 320, 12), (384, 448, 8), (448, 384, 24)]
    ),
    *(
        Layer(*shape, 1)
        for shape in [(32, 160, 90), (80, 320, 48), (320, 80, 48), (192, 768, 20), (768, 192, 20)]
    ),
    *(Layer(*shape, 1) for shape in [(400, 1600, 8), (1600, 400, 8), (48, 288, 24)]),
    Layer(48, 96, 64, 3, 2),
    Layer(192, 384, 20, 3, 2),
    Layer(96, 192, 48, 3, 2),
    Layer(160, 128, 32, 3, 2),
    Layer(384, 384, 6),
    Layer(288, 256, 15),
    Layer(448, 576, 7),
    Layer(224, 320, 13),
    Layer(320, 192, 60),
    Layer(288, 384, 48),
    Layer(48, 64, 30, 5),
    Layer(48, 192, 26, cached=True),
    Layer(96, 96, 13, cached=True),
    Layer(384, 64, 13, 1, cached=True),
    Layer(80, 480, 12, 1, cached=True),
    Layer(640, 1280, 12, 1),
]

HELD_OUT = {
    "ResNet, 3x3": [
        *(Layer(64 << level, 64 << level, 56 >> level) for level in range(4)),
        *(Layer(64 << level, 128 << level, 56 >> level, stride=2) for level in range(3)),
    ],
    "ResNet-50, 1x1": [
        *(Layer(64 << level, 256 << level, 56 >> level, 1) for level in range(4)),
        *(Layer(256 << level, 64 << level, 56 >> level, 1) for level in range(4)),
    ],
    "VGG-16": [
        Layer(64, 64, 224),
        Layer(128, 128, 112),
        Layer(256, 256, 56),
        Layer(512, 512, 28),
        Layer(512, 512, 14),
    ],
    "MobileNetV2, 1x1": [
        Layer(*shape, 1)
        for shape in [(16, 96, 112), (144, 24, 56), (32, 192, 28), (576, 96, 14), (160, 960, 7)]
    ],
}
