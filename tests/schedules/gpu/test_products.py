"""Convolutions and matrix products as tiled products, executed through OpenCL."""

from dataclasses import replace

import pytest
from support.gpu import needs_opencl
from support.gpu_layers import conv, conv_transpose, dense, matmul

from slicewright.schedules.gpu.spec import cuda_spec
from slicewright.schedules.gpu.tiling import Size, Tiling
from slicewright.schedules.gpu.tiling_search import best_tiling
from slicewright.schedules.workloads import Window

pytestmark = needs_opencl

SAME = Window((3, 3), pads=(1, 1, 1, 1))

LAYERS = {
    "stem": lambda: conv((1, 3, 17, 19), 8, Window((7, 7), (2, 2), pads=(3, 3, 3, 3)), last=False),
    "uneven": lambda: conv((2, 5, 9, 11), 7, Window((2, 3), (1, 2), (3, 1), (2, 0, 0, 1))),
    "grouped": lambda: conv((1, 12, 6, 5), 18, SAME, groups=3),
    "strided pointwise": lambda: conv((3, 20, 7, 7), 36, Window(strides=(2, 2))),
    "transposed": lambda: conv_transpose((2, 8, 5, 4), 4, Window((4, 4), (2, 2), pads=(1, 1, 1, 1)), (10, 8)),
    "transposed unevenly": lambda: conv_transpose(
        (1, 3, 4, 5), 5, Window((3, 2), (2, 3), (2, 1), (3, 0, 0, 0)), (9, 16)
    ),
    "one row": lambda: dense((1, 70), 1001),
    "dense on an image": lambda: dense((2, 3, 5, 8), 1, last=True),
    "attention": lambda: matmul((2, 3, 9, 8), (2, 3, 8, 12)),
    "broadcast": lambda: matmul((3, 1, 5, 7), (2, 7, 6), last=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    LAYERS[name]().check()


@pytest.mark.parametrize(
    "tiling", [Tiling(16, 8, 8, 8, 8), Tiling(32, 16, 2, 4, 16, splits=5), Tiling(2, 16, 1, 4, 32, splits=2)]
)
def test_tiles_and_splits_that_overhang(tiling):
    layer = conv((1, 12, 13, 11), 70, SAME)
    layer.check(replace(layer.choose().kernel, tiling=tiling))


@pytest.mark.parametrize(
    ("shape", "channels", "window", "run"),
    [
        ((2, 8, 7, 9), 8, SAME, 4),
        ((1, 5, 11, 12), 5, Window((5, 5), (2, 2), pads=(2, 1, 2, 3)), 2),
        ((1, 4, 12, 12), 12, Window((7, 4), dilations=(1, 2), pads=(3, 3, 3, 3)), 1),
    ],
)
def test_depthwise(shape, channels, window, run):
    layer = conv(shape, channels, window, groups=shape[1])
    chosen = layer.choose()
    assert chosen.algorithm == "depthwise"
    layer.check(replace(chosen.kernel, run=run))


def test_a_small_deep_product_is_split_to_fill_the_device():
    spec = cuda_spec(90)
    deep, wide = Size(1, 49, 512, 4608), Size(1, 50176, 256, 256)
    splits, _, down, across = best_tiling(deep, spec).grid(deep)
    assert splits > 1
    assert splits * down * across >= 0.9 * spec.multiprocessors
    assert best_tiling(wide, spec).splits == 1
