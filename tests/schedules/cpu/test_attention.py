"""The attention kernel against float64, compiled once for all lengths."""

import numpy as np
import pytest
from support.convolutions import RUNNABLE
from support.kernels import run_kernel
from support.models import normal

from slicewright.schedules.composites import Attention, Matrices, Triangle
from slicewright.schedules.cpu.attention.kernel import BlockedAttention
from slicewright.schedules.cpu.attention.problem import AttentionConfig, AttentionProblem
from slicewright.schedules.sizes import at_sizes, new_symbol
from slicewright.schedules.workloads import Operation, TensorType, View
from slicewright.targets.cpu import CpuSpec

BATCH, LENGTH, CONTEXT = new_symbol(0, 1), new_symbol(1, 20), new_symbol(2, 20)
SIZES = [(1, 1, 1), (0, 3, 3), (1, 0, 4), (1, 5, 0), (2, 1, 37), (1, 15, 7), (1, 33, 9), (2, 70, 75)]
SIZES += [(1, 1, 0), (1, 2, 300), (1, 145, 150)]  # queries that go singly, through several blocks


def expected(q, k, v, padding):
    scores = 0.7 * q.astype(np.float64) @ k.swapaxes(-1, -2) + padding
    scores = np.where(np.tri(*scores.shape[-2:], 2, bool), scores, -np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize(
    "isa",
    [RUNNABLE[0], *(pytest.param(x, marks=pytest.mark.slow) for x in RUNNABLE[1:])],
    ids=lambda x: x.name,
)
def test_open_lengths_with_skipped_blocks(isa):
    shapes = [(LENGTH, 19), (CONTEXT, 19), (CONTEXT, 6), (1, CONTEXT), (LENGTH, 6)]
    tensors = [View.dense(TensorType((BATCH, 2, *shape)), (0, 2, 1, 3)) for shape in shapes]
    q, k, v, mask = (Matrices(position, (BATCH, 2)) for position in range(4))
    scores = (TensorType((BATCH, 2, LENGTH, CONTEXT)),)
    operations = Operation("Add", (0, 1), scores), Operation("Add", (3, 2), scores)
    workload = Attention(q, k, v, 0.7, (mask, Triangle(2, 0, -np.inf, "float32")), operations, 4)
    views = [q.view(tensor) for tensor in tensors]
    problem = AttentionProblem(workload, *views[:3], (views[3],), tensors[4], CpuSpec(isa))
    kernel = BlockedAttention(problem, AttentionConfig(4, 2, 8, 2))
    for sizes in SIZES:
        arrays = [normal(*at_sizes(x.shape, sizes), seed=seed) for seed, x in enumerate(tensors[:4])]
        arrays[1][..., 20:21, :] *= 100  # such a score gets through a mask of -100
        arrays[3][..., 16:32] = -100
        arrays[2][:, 1, 60:61, 0] = np.nan  # and this through any
        (found,) = run_kernel(kernel, isa, list(zip(arrays, tensors, strict=False)), tensors[4:], sizes)
        np.testing.assert_allclose(found, expected(*arrays), rtol=0, atol=1e-4)
