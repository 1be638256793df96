import numpy as np
import pytest
from support.convolutions import RUNNABLE, error
from support.kernels import run_kernel

from slicewright.schedules.cpu.matmul import BatchedMatMul
from slicewright.schedules.workloads import Epilogue, TensorType, View
from slicewright.targets.cpu import CpuSpec


@pytest.mark.parametrize("seed", range(12))
def test_broadcast_and_transposed_factors_agree_with_float64(seed):
    rng, isa = np.random.default_rng(seed), RUNNABLE[seed % len(RUNNABLE)]
    rows, depth, columns = rng.integers(1, 90, 3).tolist()
    leading = [((), ()), ((3,), ()), ((2, 1), (3,)), ((2, 3), (2, 3))][seed % 4]
    shapes = (*leading[0], rows, depth), (*leading[1], depth, columns)
    views = [View.dense(TensorType(shape), tuple(rng.permutation(len(shape)).tolist())) for shape in shapes]
    left, right = (rng.standard_normal(shape, np.float32) for shape in shapes)
    expected = left.astype(np.float64) @ right
    output = View.dense(TensorType(expected.shape))
    kernel = BatchedMatMul(*views, (output,), Epilogue(), CpuSpec(isa, threads=2))
    (found,) = run_kernel(kernel, isa, [(left, views[0]), (right, views[1])], [output])
    assert error(found, expected) < 2e-6
