"""The channel-local mapping as compiled models use it: packed filters, an epilogue, any stride and layout."""

import numpy as np
import pytest
from support.convolutions import RUNNABLE, convolution, error, run_and_expect

from slicewright.schedules.cpu.choose import choose_convolution
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.winograd import local_search
from slicewright.schedules.cpu.winograd.channel_local import LocalConv
from slicewright.schedules.workloads import Window
from slicewright.targets.cpu import INSTRUCTION_SETS, CpuSpec

PADDED = Window((3, 3), pads=(1, 1, 1, 1))


@pytest.mark.parametrize(
    ("seed", "window", "planar"),
    [(0, PADDED, False), (1, Window((5, 5), (2, 2), pads=(2, 1, 0, 3)), False), (2, PADDED, True)],
)
def test_it_agrees_with_float64(seed, window, planar):
    isa = RUNNABLE[seed % len(RUNNABLE)]
    conv = convolution(isa, (2, 37, 13, 16), 3, window, residual=True, planar=planar, gap=2)
    problem = Problem(conv, CpuSpec(isa, 2))
    config = (
        np.random.default_rng(seed)
        .choice([one for one in local_search.candidates(problem) if one.usable])
        .config
    )
    kernel, tuned = choose_convolution(problem, lambda key: vars(config))
    assert tuned and kernel.local == config
    assert error(*run_and_expect(kernel, conv, isa)) < 1e-4


@pytest.mark.parametrize(
    ("filters", "largest_tile", "local"), [(3, 10, True), (3, 0, False), (64, 10, False)]
)
def test_a_layer_with_few_filters_gets_it(filters, largest_tile, local):
    isa = INSTRUCTION_SETS["avx512"]
    problem = Problem(convolution(isa, (1, 64, 64, 64), filters, PADDED), CpuSpec(isa), largest_tile)
    assert isinstance(choose_convolution(problem, lambda key: None)[0], LocalConv) == local
