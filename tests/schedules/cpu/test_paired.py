"""The paired product against float64."""

import numpy as np
import pytest
from support.convolutions import RUNNABLE, convolution, error, run_and_expect
from support.kernels import channels_last, run_kernel

from slicewright.schedules.cpu.choose import default_config, make_kernel
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.direct import DirectConfig
from slicewright.schedules.cpu.paired_direct import PairedConv
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.sizes import new_symbol
from slicewright.schedules.workloads import Window
from slicewright.targets.cpu import INSTRUCTION_SETS, CpuSpec
from slicewright.targets.rates import Rates

ISA = RUNNABLE[0]


@pytest.mark.parametrize(
    ("channels", "window", "outer"),
    [(32, Window(), True), (41, Window(strides=(2, 2)), False), (7, Window((3, 3), pads=(1, 0, 1, 2)), True)],
)
def test_any_window_and_number_of_channels(channels, window, outer):
    conv = convolution(ISA, (2, channels, 5, 7), 7 * ISA.lanes - 3, window, residual=True, gap=outer)
    kernel = PairedConv(conv, DirectConfig(3, 2 * ISA.lanes, 2, 2, outer, paired=True))
    assert error(*run_and_expect(kernel, conv, ISA)) < 1e-6


def test_any_number_of_pixels():
    conv = convolution(ISA, (1, 32, 1, new_symbol(0, 26)), 4 * ISA.lanes)
    kernel = make_kernel(Problem(conv, CpuSpec(ISA, 2)), DirectConfig(4, ISA.lanes, 2, paired=True))
    for pixels in (1, 3, 26, 103):
        assert error(*run_and_expect(kernel, conv, ISA, sizes=(pixels,))) < 1e-6


@pytest.mark.skipif(ISA.lanes != 16, reason="A vector must hold a line of channels.")
@pytest.mark.parametrize(("by_points", "filters", "dilation"), [(False, 45, 1), (True, 61, 2)])
def test_winograd(by_points, filters, dilation):
    window = Window((3, 3), dilations=(dilation, 1), pads=(1, 1, 1, 1))
    conv = convolution(ISA, (1, 32, 10, 13), filters, window, residual=True)
    config = WinogradConfig(5, 32, 4, 4, tile_parts=2, by_points=by_points, paired=True)
    assert error(*run_and_expect(make_kernel(Problem(conv, CpuSpec(ISA)), config), conv, ISA)) < 3e-6


def multiply(image, filters):
    views = [channels_last((1, count, 1, len(image))) for count in reversed(filters.shape)]
    kernel = PairedConv(Convolution(*views, ISA.lanes, Window()), DirectConfig(4, len(filters), paired=True))
    operands = [(image.T[None, :, None], views[0]), filters[:, :, None, None]]
    return run_kernel(kernel, ISA, operands, [views[1]])[0][0, :, 0].T


def test_the_error_follows_no_pixels_channels_or_filters_scale():
    rng, (pixels, channels, count) = np.random.default_rng(0), (12, 1024, 2 * ISA.lanes)
    image, filters = rng.standard_normal((pixels, channels)), rng.standard_normal((count, channels))
    image[0], image[1], image[2], image[3, 2:] = 0, 1, np.abs(image[2]), 0
    by_pixel, by_channel, by_filter = (10.0 ** rng.uniform(-8, 8, n) for n in (pixels, channels, count))
    filters[0], filters[:, 5], image[4:, 5] = 0, 0, 1e12
    by_filter[1], filters[1, ::2] = 1e12, 0  # the one that gets a NaN must not set the channels' scales
    image = (image * by_pixel[:, None] * by_channel).astype(np.float32)
    filters = (filters * by_filter[:, None] / by_channel).astype(np.float32)
    image[5, 3], image[6, 8], filters[1, 7] = np.nan, np.inf, np.nan
    found = multiply(image, filters)
    np.testing.assert_array_equal(found[7:9], multiply(image[7:9], filters))  # whatever else is in the batch
    with np.errstate(invalid="ignore"):
        expected = image.astype(np.float64) @ filters.T
    assert (np.isfinite(found) == np.isfinite(expected)).all()
    found, expected = (np.where(np.isfinite(x), x / by_filter, 0) for x in (found, expected))
    assert not found[0].any() and not found[:, 0].any()
    assert (np.abs(found - expected).max(1) <= 1e-5 * np.abs(expected).max(1)).all()


def test_f_pairs_only_with_spare_adders_and_where_winograd_is_allowed():
    def pairs(addition, largest_tile):
        isa = INSTRUCTION_SETS["avx512"]
        spec = CpuSpec(isa, l2=1 << 20, rates=Rates(addition=addition))
        return default_config(Problem(convolution(isa, (1, 256, 14, 14), 512), spec, largest_tile)).paired

    assert [pairs(0.1, 6), pairs(1.0, 6), pairs(0.1, 0)] == [True, False, False]
