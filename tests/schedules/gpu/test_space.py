"""Which recorded kernels a layer accepts."""

from dataclasses import replace

import pytest
from gpu.layers import Layer

from slicewright.schedules.gpu.space import GpuConfig
from slicewright.schedules.gpu.spec import cuda_spec

PROBLEM = Layer("float16", 16, 128, 128, 28, 3, 1, True).problem(cuda_spec(90))
# As records without `ahead` have it. Its g is over the capacity.
STORED = GpuConfig(6, 8, 8, 8, 16, 32, 1, "mma_float16")


@pytest.mark.parametrize("config", [STORED, replace(STORED, ahead=3), replace(STORED, t=0, splits=3)])
def test_a_measured_kernel_is_used_whatever_g_says(config):
    kernel = PROBLEM.chosen(config).kernel
    assert (kernel.config if config.t else kernel.tiling) == config.tiling


@pytest.mark.parametrize(
    "change", [{"t": 8}, {"splits": 2}, {"t": 0, "splits": 0}, {"ahead": 99}, {"micro_kernel": "other"}]
)
def test_one_that_is_too_inexact_or_does_not_exist_is_not(change):
    assert PROBLEM.chosen(replace(STORED, **change)) is None
