from dataclasses import replace

import numpy as np
import pytest
from support.convolutions import RUNNABLE, convolution, error, random_convolution, run_and_expect, windows
from support.kernels import run_kernel

from slicewright.schedules.cpu.choose import choose_convolution, default_config
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.window import WindowKernel
from slicewright.schedules.tuning.records import Record
from slicewright.schedules.tuning.space import Space
from slicewright.schedules.workloads import Epilogue, Window
from slicewright.targets.cpu import CpuSpec


@pytest.mark.parametrize("seed", range(12))
def test_depthwise_agrees_with_float64(seed):
    rng, isa = np.random.default_rng(seed), RUNNABLE[seed % len(RUNNABLE)]
    channels = int(rng.integers(2, 40))
    conv = random_convolution(rng, isa, channels, channels, channels, (1, 1, 2, 3), (1, 1, 2))
    kernel = WindowKernel(conv, "depthwise", isa.registers, threads=3)
    assert error(*run_and_expect(kernel, conv, isa)) < 1e-6


@pytest.mark.parametrize("mode", ["max", "mean", "padded_mean"])
@pytest.mark.parametrize(
    "window",
    [
        Window((3, 3), (2, 2), pads=(1, 1, 1, 1)),
        Window((2, 3), (1, 1), (2, 1), (0, 2, 1, 0)),
        Window((19, 37)),
        Window((5, 17), (3, 4), pads=(2, 8, 2, 8)),
    ],
)
def test_pools_agree_with_float64(mode, window):
    isa = RUNNABLE[0]
    conv = replace(convolution(isa, (2, 21, 19, 37), 21, window, gap=1), epilogue=Epilogue())
    image = np.random.default_rng(0).standard_normal(conv.source.shape, np.float32) - 1
    kernel = WindowKernel(conv, mode, isa.registers, threads=2)
    (found,) = run_kernel(kernel, isa, [(image, conv.source)], [conv.output])
    cells = windows(conv, image, 0.0 if mode == "padded_mean" else np.nan)
    assert error(found, (np.nanmax if mode == "max" else np.nanmean)(cells, axis=(4, 5))) < 1e-6


@pytest.mark.parametrize("seed", range(2))
def test_any_depthwise_kernel_that_tuning_may_try(seed):
    rng, isa = np.random.default_rng(seed), RUNNABLE[seed % len(RUNNABLE)]
    conv = convolution(isa, (2, 21, 5, 29), 21, Window((3, 3), (1 + seed, 1 + seed), pads=(1, 1, 1, 1)), 21)
    problem = Problem(conv, CpuSpec(isa, threads=2))
    space = Space(problem)
    assert space.number(default_config(problem)) is not None
    configs = [config for config in space if config.ahead and config.run != default_config(problem).run]
    config = configs[rng.integers(len(configs))]
    stored = Record.parse(
        Record(workload="", processor="", kind="winner", config=vars(config), ratio=1).line()
    )
    kernel, tuned = choose_convolution(problem, lambda _: stored.config)
    assert tuned and kernel.config == config == stored.kernel_config()
    assert error(*run_and_expect(kernel, conv, isa)) < 1e-5
