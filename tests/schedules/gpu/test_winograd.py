"""Winograd on GPUs: every tile size executed through OpenCL, and the search."""

import itertools
from functools import partial

import pytest
from support.gpu import needs_opencl
from support.gpu_layers import conv, view_of

from slicewright.schedules.gpu.choose import choose_kernel
from slicewright.schedules.gpu.spec import cuda_spec
from slicewright.schedules.gpu.tiling import Tiling
from slicewright.schedules.gpu.winograd.forward import WinogradKernel
from slicewright.schedules.gpu.winograd.search import candidates, search
from slicewright.schedules.gpu.winograd.tiles import Local, Problem, Tiles
from slicewright.schedules.winograd.transforms import ERROR_LIMIT
from slicewright.schedules.workloads import Conv, Window

SAME = Window((3, 3), pads=(1, 1, 1, 1))
LAYER = Conv((1, 256, 56, 56), (1, 256, 56, 56), SAME)
FORWARD, GRADIENT = Problem(LAYER), Problem(LAYER, gradient=True)


@needs_opencl
@pytest.mark.parametrize(
    ("t", "shape", "channels", "window", "tiling"),
    [
        (4, (2, 5, 7, 9), 3, Window((3, 3), pads=(0, 2, 1, 0)), Tiling(8, 4, 2, 4, 8)),
        (5, (1, 8, 2, 10), 12, SAME, Tiling(8, 8, 1, 4, 16)),
        (6, (1, 36, 14, 13), 40, SAME, Tiling(8, 16, 4, 4, 32)),
        (7, (1, 4, 9, 9), 6, Window((5, 3), pads=(2, 1, 2, 1)), Tiling(4, 8, 4, 8, 8)),
        (8, (3, 16, 12, 7), 8, SAME, Tiling(32, 8, 1, 4, 16)),
        (4, (1, 40, 5, 6), 7, SAME, Local(32, 2, 2)),
    ],
)
def test_each_tile_size(t, shape, channels, window, tiling):
    layer = conv(shape, channels, window, last=t != 4)
    direct = layer.choose().kernel.product
    kernel = WinogradKernel(direct.input, direct.result, Tiles(Problem(layer.workload), t), tiling)
    assert {stage.threads for stage in kernel.stages()} == {tiling.q}
    layer.check(kernel, tolerance=ERROR_LIMIT)


@pytest.mark.parametrize("problem", [FORWARD, GRADIENT])
def test_the_search_takes_the_fastest_that_fits(problem):
    spec = cuda_spec(87)
    found, best = candidates(problem, spec), search(problem, spec)
    assert {(c.t, c.q) for c in found} == set(itertools.product(range(4, 9), spec.block_sizes()))
    assert {c.t for c in found if c.mapping == "channel-local"} == set(range(4, 9))
    assert best.g <= best.capacity
    assert not [c for c in found if c.f < best.f and c.g <= c.capacity and c.eligible]


def test_channel_local_wins_where_there_is_nothing_to_broadcast_to():
    narrow = Conv((1, 64, 28, 28), (1, 1, 28, 28), SAME)
    assert search(Problem(narrow), cuda_spec(87)).mapping == "channel-local"
    assert search(FORWARD, cuda_spec(87)).mapping == "broadcast"


def test_a_long_sum_of_gradients_must_be_split_to_be_exact_enough():
    large = Problem(Conv((64, 16, 224, 224), (64, 16, 224, 224), SAME), gradient=True)
    splits = {c.config.splits for c in candidates(large, cuda_spec(90)) if c.t == 6 and c.eligible}
    assert min(splits) > 1


def test_more_threads_leave_each_fewer_registers():
    assert [cuda_spec(90).capacity(q) for q in (128, 256, 512, 1024)] == [255, 255, 128, 64]


def test_fewer_registers_change_the_answer():
    spec = cuda_spec(90)
    roomy, tight = search(FORWARD, spec), search(FORWARD, spec.with_registers(64))
    assert tight.g <= 64 < roomy.g
    assert tight.t < roomy.t
    assert search(FORWARD, spec.with_registers(24)) is None


def test_inaccurate_tiles_are_not_eligible(monkeypatch):
    free = search(FORWARD, cuda_spec(87))
    monkeypatch.setattr("slicewright.schedules.gpu.winograd.search.ERROR_LIMIT", free.error / 2)
    assert 0 < search(FORWARD, cuda_spec(87)).error <= free.error / 2


def test_the_choice_drives_the_kernel_and_honours_the_largest_tile():
    spec, views = cuda_spec(87), [view_of(LAYER.input)] * 2
    choose = partial(choose_kernel, LAYER, views, views[:1], spec)
    best, chosen = search(FORWARD, spec), choose(largest_tile=8)
    assert (chosen.algorithm, chosen.t, chosen.q, chosen.kernel.config) == (
        "winograd",
        best.t,
        best.q,
        best.config,
    )
    assert best.t > choose(largest_tile=4).t == 4
    assert choose(largest_tile=0).algorithm == "direct"
