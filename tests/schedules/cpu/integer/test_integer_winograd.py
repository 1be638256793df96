import numpy as np
import pytest
from support.convolutions import RUNNABLE, convolution, random_convolution
from support.kernels import run_kernel
from support.quantised import integer_convolution, steps, sums

from slicewright.schedules.cpu.choose import default_config
from slicewright.schedules.cpu.direct import DirectConfig
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.winograd import search
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.workloads import Window
from slicewright.targets.cpu import INSTRUCTION_SETS, CpuSpec

SAME = Window((3, 3), pads=(1, 1, 1, 1))


def assert_exact(problem, config, image, filters, zero):
    conv, kernel = problem.conv, search.kernel(problem, config)
    (found,) = run_kernel(kernel, problem.spec.isa, [(image, conv.source), filters, zero], [conv.output])
    np.testing.assert_array_equal(found, sums(conv, image, filters, zero))


@pytest.mark.parametrize("seed", range(9))
def test_any_eligible_candidate_gives_the_exact_sums(seed):
    rng, isa, candidates = np.random.default_rng(seed), RUNNABLE[seed % len(RUNNABLE)], []
    dtype = ["int8", "uint8"][seed % 2]
    while not candidates:
        conv = random_convolution(
            rng, isa, *rng.integers(1, 80, 2).tolist(), strides=(1,), dilations=(1, 1, 2)
        )
        filters = steps(conv.output.shape[1], conv.group_channels, *conv.window.size)
        filters = filters.astype(np.int16) + 100 if seed % 4 == 3 else filters
        zero = steps(1, dtype=dtype, seed=seed)
        problem = Problem(integer_convolution(conv, dtype, filters, zero), CpuSpec(isa, threads=2))
        candidates = [candidate for candidate in search.candidates(problem) if candidate.usable]
    config = candidates[rng.integers(len(candidates))].config
    assert_exact(problem, config, steps(*conv.source.shape, dtype=dtype), filters, zero)


@pytest.mark.parametrize(("channels", "largest"), [(114, (6, 6)), (115, (5, 6)), (457, (5, 5))])
def test_the_largest_eligible_tile_is_exact_on_the_worst_input(channels, largest):
    """With 114 channels, the least sum is just above -2^25."""
    isa, filters, zero = RUNNABLE[0], np.full((3, channels, 3, 3), -128, np.int8), np.uint8([0])
    conv = integer_convolution(convolution(isa, (1, channels, 12, 12), 3, SAME), "uint8", filters, zero)
    problem = Problem(conv, CpuSpec(isa))
    assert max((model.height, model.t) for model in search.tile_models(problem) if model.eligible) == largest
    image = np.full(conv.source.shape, 255, np.uint8)
    image[:, :, 6:] *= (np.indices((6, 12)) // 2).sum(axis=0).astype(np.uint8) % 2
    assert_exact(problem, WinogradConfig(largest[1], isa.lanes, 3, largest[0]), image, filters, zero)


def test_winograd_wins_where_it_saves_most():
    def choose(channels, extent):
        isa, filters = INSTRUCTION_SETS["avx2"], steps(channels, channels, 3, 3)
        conv = convolution(isa, (1, channels, extent, extent), channels, SAME)
        return default_config(Problem(integer_convolution(conv, "uint8", filters, np.uint8(0)), CpuSpec(isa)))

    assert isinstance(choose(128, 56), WinogradConfig)
    assert isinstance(choose(256, 2), DirectConfig)
