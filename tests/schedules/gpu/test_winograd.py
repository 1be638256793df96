"""Winograd on GPUs: every tile size executed through OpenCL, and the search."""

import itertools
from functools import partial

import pytest
from support.gpu import needs_opencl
from support.gpu_layers import conv, view_of

from slicewright.schedules.gpu import winograd_search
from slicewright.schedules.gpu.choose import choose_kernel
from slicewright.schedules.gpu.spec import cuda_spec
from slicewright.schedules.gpu.tiling import Tiling
from slicewright.schedules.gpu.winograd import WinogradKernel
from slicewright.schedules.gpu.winograd_search import Tiles, candidates, search
from slicewright.schedules.winograd.transforms import ERROR_LIMIT
from slicewright.schedules.workloads import Conv, Window

SAME = Window((3, 3), pads=(1, 1, 1, 1))
LAYER = Conv((1, 256, 56, 56), (1, 256, 56, 56), SAME)


@needs_opencl
@pytest.mark.parametrize(
    ("t", "shape", "channels", "window", "tiling"),
    [
        (4, (2, 5, 7, 9), 3, Window((3, 3), pads=(0, 2, 1, 0)), Tiling(8, 4, 2, 4, 8)),
        (5, (1, 8, 2, 10), 12, SAME, Tiling(8, 8, 1, 4, 16)),
        (6, (1, 36, 14, 13), 40, SAME, Tiling(8, 16, 4, 4, 32)),
        (7, (1, 4, 9, 9), 6, Window((5, 3), pads=(2, 1, 2, 1)), Tiling(4, 8, 4, 8, 8)),
        (8, (3, 16, 12, 7), 8, SAME, Tiling(32, 8, 1, 4, 16)),
    ],
)
def test_each_tile_size(t, shape, channels, window, tiling):
    layer = conv(shape, channels, window, last=t != 4)
    direct = layer.choose().kernel.product
    kernel = WinogradKernel(direct.input, direct.result, Tiles(layer.workload, t), tiling)
    assert {stage.threads for stage in kernel.stages()} == {tiling.q}
    layer.check(kernel, tolerance=ERROR_LIMIT)


def test_the_search_takes_the_fastest_that_fits():
    spec = cuda_spec(87)
    found, best = candidates(LAYER, spec), search(LAYER, spec)
    assert {(c.t, c.q) for c in found} == set(itertools.product(range(4, 9), spec.block_sizes()))
    assert best.g <= best.capacity
    assert not [c for c in found if c.f < best.f and c.g <= c.capacity and c.eligible]


def test_more_threads_leave_each_fewer_registers():
    assert [cuda_spec(90).capacity(q) for q in (128, 256, 512, 1024)] == [255, 255, 128, 64]


def test_fewer_registers_change_the_answer():
    spec = cuda_spec(90)
    roomy, tight = search(LAYER, spec), search(LAYER, spec.with_registers(64))
    assert tight.g <= 64 < roomy.g
    assert tight.t < roomy.t
    assert search(LAYER, spec.with_registers(24)) is None


def test_inaccurate_tiles_are_not_eligible(monkeypatch):
    monkeypatch.setattr(winograd_search, "ERROR_LIMIT", 1e-6)
    assert (
        0
        < search(LAYER, cuda_spec(90)).error
        <= 1e-6
        < max(c.error for c in candidates(LAYER, cuda_spec(90)))
    )


def test_the_choice_drives_the_kernel_and_honours_the_largest_tile():
    spec, views = cuda_spec(87), [view_of(LAYER.input)] * 2
    choose = partial(choose_kernel, LAYER, views, views[:1], spec)
    best, chosen = search(LAYER, spec), choose(largest_tile=8)
    assert (chosen.algorithm, chosen.t, chosen.q, chosen.kernel.tiling) == (
        "winograd",
        best.t,
        best.q,
        best.tiling,
    )
    assert best.t > choose(largest_tile=4).t == 4
    assert choose(largest_tile=0).algorithm == "direct"
