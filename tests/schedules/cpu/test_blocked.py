"""The blocked product against float64, plainly and by Strassen."""

import numpy as np
import pytest
from support.convolutions import RUNNABLE, convolution, error, run_and_expect
from support.kernels import run_kernel
from support.models import normal

from slicewright.schedules.cpu.blocked.kernel import BlockedProduct
from slicewright.schedules.cpu.blocked.layout import BlockedConfig
from slicewright.schedules.cpu.choose import make_kernel
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.sizes import new_symbol
from slicewright.schedules.workloads import Window
from slicewright.targets.cpu import CpuSpec


@pytest.mark.parametrize(
    ("isa", "strassen", "depth"),
    [
        (RUNNABLE[0], True, 16),
        (RUNNABLE[0], False, 32),
        pytest.param(RUNNABLE[-1], True, 32, marks=pytest.mark.slow),
    ],
)
def test_any_number_of_pixels(isa, strassen, depth):
    image, window = (new_symbol(0, 1), 64, new_symbol(1, 9, low=1), 5), Window(strides=(2, 1))
    conv = convolution(isa, image, 16 * isa.lanes, window, residual=True, gap=1)
    kernel = make_kernel(
        Problem(conv, CpuSpec(isa, 2)), BlockedConfig(3, 2 * isa.lanes, depth, 2, 2, strassen)
    )
    for sizes in [(1, 9), (0, 3), (1, 1), (3, 14)]:
        assert error(*run_and_expect(kernel, conv, isa, sizes=sizes)) < 2e-6


@pytest.mark.parametrize(
    "window", [Window((3, 3), (2, 2), pads=(1, 1, 1, 1)), Window((2, 3), (1, 2), dilations=(2, 1))]
)
def test_a_window_brings_more_channels(window):
    isa = RUNNABLE[0]
    conv = convolution(isa, (2, 32, new_symbol(0, 9, low=3), 7), 4 * isa.lanes, window, residual=True)
    kernel = make_kernel(Problem(conv, CpuSpec(isa, 2)), BlockedConfig(3, 2 * isa.lanes, 16, 2, 2))
    for sizes in [(9,), (4,)]:
        assert error(*run_and_expect(kernel, conv, isa, sizes=sizes)) < 2e-6


def test_strassen_keeps_each_pixels_magnitude_and_nan_to_itself():
    isa = RUNNABLE[0]
    conv = convolution(isa, (1, 64, 1, 40), 4 * isa.lanes)
    image, filters, bias = normal(1, 64, 1, 40), normal(4 * isa.lanes, 64, 1, 1), np.zeros(4 * isa.lanes, "f")
    image[..., 0], image[..., 9] = 0, image[..., 9] * 1e8
    image[0, 5, 0, 12], image[0, 60, 0, 19], image[0, 40, 0, 27], image[0, 3, 0, 33] = (
        np.nan,
        np.inf,
        -np.inf,
        np.inf,
    )
    kernel = BlockedProduct(conv, BlockedConfig(3, isa.lanes, 16, strassen=True))
    (found,) = run_kernel(kernel, isa, [(image, conv.source), filters, bias], [conv.output])
    expected = np.maximum(np.einsum("nchw,kc->nkhw", image.astype(np.float64), filters[..., 0, 0]), 0)
    for pixel in range(40):
        wanted = expected[..., pixel]
        peak = wanted[np.isfinite(wanted)].max(initial=0)
        np.testing.assert_allclose(found[..., pixel], wanted, rtol=0, atol=2e-6 * peak)
