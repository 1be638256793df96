import numpy as np
import pytest
from support.convolutions import RUNNABLE, convolution, error, random_convolution, run_and_expect

from slicewright.schedules.cpu import direct_search
from slicewright.schedules.cpu.direct import DirectConv
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.workloads import Window
from slicewright.targets.cpu import CpuSpec


@pytest.mark.parametrize("seed", range(24))
def test_any_candidate_agrees_with_float64(seed):
    rng, isa = np.random.default_rng(seed), RUNNABLE[seed % len(RUNNABLE)]
    groups = int(rng.choice([1, 1, 3]))
    channels, filters = (groups * int(rng.integers(1, most)) for most in (20, 70))
    conv = random_convolution(rng, isa, channels, filters, groups, (1, 2, 3), (1, 1, 2), planar=seed % 4 == 3)
    candidates = direct_search.candidates(Problem(conv, CpuSpec(isa, threads=3)))
    config = candidates[rng.integers(len(candidates))].config
    assert error(*run_and_expect(DirectConv(conv, config), conv, isa)) < 2e-6


@pytest.mark.parametrize("isa", RUNNABLE, ids=lambda isa: isa.name)
@pytest.mark.parametrize(
    ("image", "filters", "size"),
    [
        ((1, 1, 1, 1), 1, 1),
        ((1, 25088, 1, 1), 4096, 1),
        ((8, 512, 224, 224), 512, 3),
        ((1, 4096, 3, 1), 1, 1),
    ],
)
def test_every_layer_has_a_candidate_within_the_registers(isa, image, filters, size):
    conv = convolution(isa, image, filters, Window((size, size)))
    candidates = direct_search.candidates(Problem(conv, CpuSpec(isa, threads=64)))
    assert candidates and all(candidate.usable for candidate in candidates)
