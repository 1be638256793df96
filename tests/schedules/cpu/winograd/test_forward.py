import numpy as np
import pytest
from support.convolutions import RUNNABLE, convolution, error, random_convolution, run_and_expect
from support.kernels import channels_last

from slicewright.schedules.cpu.choose import default_config, make_kernel
from slicewright.schedules.cpu.direct import DirectConfig
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.winograd import search
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.sizes import new_symbol
from slicewright.schedules.winograd.transforms import ERROR_LIMIT, estimated_error
from slicewright.schedules.workloads import Window
from slicewright.targets.cpu import CpuSpec

SAME = Window((3, 3), pads=(1, 1, 1, 1))


@pytest.mark.parametrize("seed", range(24))
def test_any_candidate_agrees_with_float64(seed):
    rng, isa = np.random.default_rng(seed), RUNNABLE[seed % len(RUNNABLE)]
    candidates = []
    while not candidates:
        channels, filters = rng.integers(1, (40, 80)).tolist()
        steps = {"strides": (1,), "dilations": (1, 2, 5)} if seed % 4 == 3 else {"strides": (1, 1, 1, 2, 3)}
        conv = random_convolution(rng, isa, channels, filters, planar=seed % 20 in (4, 9, 14), **steps)
        problem = Problem(conv, CpuSpec(isa, threads=int(rng.integers(1, 5))))
        candidates = [candidate for candidate in search.candidates(problem) if candidate.usable]
    kernel = search.kernel(problem, candidates[rng.integers(len(candidates))].config)
    assert error(*run_and_expect(kernel, conv, isa)) < 2 * ERROR_LIMIT


@pytest.mark.parametrize(
    ("window", "tile", "panel_parts", "chunked"),
    [
        (Window((3, 3), (2, 2), pads=(1, 1, 1, 1)), (3, 5), 1, False),
        (Window((5, 4), (2, 3), pads=(2, 0, 1, 3)), (4, 3), 2, True),
        (Window((1, 4), (2, 2), pads=(0, 1, 0, 0)), (1, 4), 1, False),
        (SAME, (4, 4), 2, True),
    ],
)
def test_phases_in_place_and_channels_in_chunks(window, tile, panel_parts, chunked):
    isa = RUNNABLE[0]
    conv = convolution(isa, (2, 2 * isa.lanes, 11, 14), 3 * isa.lanes - 1, window, residual=True, gap=1)
    config = WinogradConfig(tile[1], 2 * isa.lanes, 3, tile[0], 2, panel_parts, chunk=chunked * isa.lanes)
    kernel = search.kernel(Problem(conv, CpuSpec(isa)), config)
    assert not kernel.copied
    assert error(*run_and_expect(kernel, conv, isa)) < 5e-6


@pytest.mark.parametrize(("strides", "channels"), [((1, 1), 21), ((2, 2), 32), ((2, 1), 5)])
def test_by_points(strides, channels):
    isa, rows = RUNNABLE[0], new_symbol(0, 13, low=1) if strides == (1, 1) else 13
    window = Window((3, 3), strides, pads=(1, 1, 1, 1))
    conv = convolution(isa, (2, channels, rows, 10), 4 * isa.lanes - 3, window, residual=True)
    config = WinogradConfig(5, 2 * isa.lanes, 4, 4, tile_parts=2, by_points=True)
    kernel = make_kernel(Problem(conv, CpuSpec(isa, 2)), config)
    for sizes in [(13,), (2,)]:
        assert error(*run_and_expect(kernel, conv, isa, sizes=sizes)) < 5e-6


def test_a_strided_tile_skips_the_zeros_of_its_filters():
    isa = RUNNABLE[0]
    conv = convolution(isa, (1, 64, 8, 8), isa.lanes, Window((3, 3), (2, 2)))
    kernel = search.kernel(Problem(conv, CpuSpec(isa)), WinogradConfig(3, isa.lanes, 2, 3))
    assert kernel.pack(1, np.ones((isa.lanes, 64, 3, 3), "f")).size == 25 * 64 * isa.lanes  # not 36


@pytest.mark.parametrize("t", range(4, 11))
def test_the_estimated_error_is_near_the_true_one(t):
    isa = RUNNABLE[0]
    conv = convolution(isa, (1, 256, 16, 16), isa.lanes, SAME)
    kernel = search.kernel(Problem(conv, CpuSpec(isa)), WinogradConfig(t, isa.lanes, 2, t))
    assert (
        0.25
        < error(*run_and_expect(kernel, conv, isa)) / estimated_error(*kernel.definition.transforms, 256)
        < 2
    )


@pytest.mark.parametrize(("size", "panel_parts"), [((12, 16), 1), ((9, 15), 2), ((9, 15), 0)])
def test_fused_pooling(size, panel_parts):
    isa = RUNNABLE[0]
    conv = convolution(isa, (2, 9, *size), 2 * isa.lanes - 3, SAME)
    height, width = size[0] // 2, size[1] // 2
    pooled = channels_last((*conv.output.shape[:2], height, width))
    config = WinogradConfig(8, isa.lanes, 3, 6, 2, panel_parts or 1, by_points=not panel_parts)
    kernel = search.kernel(Problem(conv, CpuSpec(isa), pooled=pooled.strides), config)
    found, expected = run_and_expect(kernel, conv, isa, pooled)
    expected = expected[:, :, : 2 * height, : 2 * width].reshape(2, -1, height, 2, width, 2).max(axis=(3, 5))
    assert error(found, expected) < 1e-5


@pytest.mark.parametrize("isa", RUNNABLE, ids=lambda isa: isa.name)
def test_the_choice_follows_the_layer(isa):
    def choose(channels, extent, largest_tile=10):
        conv = convolution(isa, (1, channels, extent, extent), channels, SAME)
        return default_config(Problem(conv, CpuSpec(isa), largest_tile))

    assert choose(128, 96).t >= 8 > choose(512, 7).t  # weight traffic outweighs what large tiles save
    assert choose(128, 96, largest_tile=4).t == 4
    assert isinstance(choose(128, 96, largest_tile=0), DirectConfig)
    assert isinstance(choose(512, 1), DirectConfig)
