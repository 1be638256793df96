from dataclasses import replace

import numpy as np
import pytest
from support.convolutions import RUNNABLE, convolution, random_convolution
from support.kernels import run_kernel
from support.quantised import integer_convolution, steps, sums

from slicewright.schedules.cpu import direct_search
from slicewright.schedules.cpu.choose import choose_convolution
from slicewright.schedules.cpu.integer import saturation
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.sizes import at_sizes, new_symbol
from slicewright.schedules.workloads import Window
from slicewright.targets.cpu import INSTRUCTION_SETS, CpuSpec


@pytest.mark.parametrize("seed", range(18))
def test_any_candidate_gives_the_exact_sums(seed):
    rng, isa = np.random.default_rng(seed), RUNNABLE[seed % len(RUNNABLE)]
    groups, dtype = int(rng.choice([1, 1, 3])), str(rng.choice(["int8", "uint8"]))
    channels, count = (groups * int(rng.integers(1, most)) for most in (rng.choice([3, 90]), 70))
    conv = random_convolution(rng, isa, channels, count, groups, (1, 2, 3), (1, 1, 2))
    filters, zero = steps(count, conv.group_channels, *conv.window.size), steps(1, dtype=dtype, seed=seed)
    if seed % 4 == 3:  # each filter has a zero point
        filters = filters.astype(np.int16) - steps(count, 1, 1, 1)
    conv = integer_convolution(conv, dtype, filters, zero)
    conv = replace(conv, ranges=replace(conv.ranges, often_saturates=seed % 4 == 1))
    problem, image = Problem(conv, CpuSpec(isa, threads=3)), steps(*conv.source.shape, dtype=dtype)
    if seed % 4 == 2:  # most steps cannot saturate
        image = np.where(rng.random(image.shape) < 0.97, np.iinfo(dtype).min + 9, image)
    candidates = direct_search.candidates(problem)
    kernel = direct_search.kernel(problem, candidates[rng.integers(len(candidates))].config)
    (found,) = run_kernel(kernel, isa, [(image, conv.source), filters, zero], [conv.output])
    np.testing.assert_array_equal(found, sums(conv, image, filters, zero))


def test_open_sizes():
    isa, filters, zero = RUNNABLE[0], steps(20, 9, 3, 3), np.int8([-128])
    shape = (1, 9, new_symbol(0, typical=8), new_symbol(1, typical=8))
    conv = convolution(isa, shape, 20, Window((3, 3), pads=(1, 1, 1, 1)))
    conv = integer_convolution(conv, "int8", filters, zero)
    kernel, _ = choose_convolution(Problem(conv, CpuSpec(isa, 2), largest_tile=0), lambda key: None)
    for sizes in ((1, 1), (5, 7), (19, 13)):
        fixed = at_sizes(conv, sizes)
        image = steps(*fixed.source.shape)
        (found,) = run_kernel(kernel, isa, [(image, conv.source), filters, zero], [conv.output], sizes)
        np.testing.assert_array_equal(found, sums(fixed, image, filters, zero))


def test_no_inputs_within_a_limit_saturate_and_some_just_past_it_do():
    weights, (first, second) = steps(2, 300), np.indices((256, 256))
    for a, b in [*weights.T.tolist(), (-128, -128), (127, 127), (127, 1), (127, 2), (-128, -1)]:
        (limit,) = saturation.limits(np.int8([[a], [b]]))
        saturating = (first + second)[np.abs(first * a + second * b) > 32767]
        assert limit == saturating.min(initial=saturation.NO_LIMIT + 1) - 1


@pytest.mark.parametrize(
    ("largest", "zero", "name"), [(127, 0, "pmaddubsw"), (127, 128, "pmaddwd"), (64, 128, "pmaddubsw")]
)
def test_bytes_are_multiplied_unless_they_would_often_saturate(largest, zero, name):
    isa, filters = INSTRUCTION_SETS["avx2"], steps(64, 64, 1, 1).clip(-largest, largest)
    conv = integer_convolution(convolution(isa, (1, 64, 8, 8), 64), "uint8", filters, np.uint8(zero))
    assert Problem(conv, CpuSpec(isa)).micro_kernel.name == name
