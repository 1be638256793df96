"""Each kernel is compiled once, and must be right and stay inside its memory at any size."""

import numpy as np
import pytest
from support.convolutions import RUNNABLE, convolution, error, run_and_expect
from support.kernels import run_kernel

from slicewright.schedules.cpu.choose import make_kernel
from slicewright.schedules.cpu.direct import DirectConfig
from slicewright.schedules.cpu.matmul import BatchedMatMul
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.window import WindowKernel
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.sizes import new_symbol
from slicewright.schedules.workloads import Epilogue, TensorType, View, Window
from slicewright.targets.cpu import CpuSpec

ISA, Q = RUNNABLE[0], RUNNABLE[0].lanes
N, H, W = new_symbol(0, 1), new_symbol(1, 12, low=1), new_symbol(2, 12, low=1)
IMAGES = [(1, 12, 12), (0, 5, 5), (1, 1, 1), (3, 2, 7), (2, 9, 1), (1, 17, 33), (2, 26, 23)]
PADDED, STRIDED = Window((3, 3), pads=(1, 1, 1, 1)), Window((3, 3), (2, 2), pads=(1, 1, 1, 1))


@pytest.mark.parametrize(
    ("channels", "window", "config"),
    [
        (3, STRIDED, DirectConfig(4, Q, 2)),
        (20, Window(), DirectConfig(5, Q, 2, panels_outer=False)),
        (20, PADDED, WinogradConfig(6, Q, 5, 5, tile_parts=2)),
        (8, STRIDED, WinogradConfig(4, Q, 3, 4, panel_parts=2)),
        (Q + 3, STRIDED, None),
    ],
)
def test_convolutions(channels, window, config):
    groups = 1 if config else channels
    conv = convolution(ISA, (N, channels, H, W), Q + 3, window, groups, residual=True, planar=channels == 3)
    if config:
        kernel = make_kernel(Problem(conv, CpuSpec(ISA, 2)), config)
    else:
        kernel = WindowKernel(conv, "depthwise", ISA.registers, 2)
    for sizes in IMAGES:
        assert error(*run_and_expect(kernel, conv, ISA, sizes=sizes)) < 2e-5, sizes


def test_a_product_whose_every_axis_is_open():
    rows, depth, columns = (new_symbol(number, 20) for number in (1, 2, 3))
    left, output = (View.dense(TensorType((N, rows, last))) for last in (depth, columns))
    right = View.dense(TensorType((N, depth, columns)), (0, 2, 1))
    kernel, rng = BatchedMatMul(left, right, (output,), Epilogue(), CpuSpec(ISA, 2)), np.random.default_rng(0)
    for n, m, k, p in [
        (1, 1, 1, 1),
        (2, 13, 7, 33),
        (3, 8, 0, 5),
        (0, 4, 4, 4),
        (1, 0, 3, 2),
        (1, 31, 40, 64),
    ]:
        a, b = rng.standard_normal((n, m, k), np.float32), rng.standard_normal((n, k, p), np.float32)
        (found,) = run_kernel(kernel, ISA, [(a, left), (b, right)], [output], (n, m, k, p))
        np.testing.assert_allclose(found, a.astype(np.float64) @ b, atol=1e-5)
