"""The attention kernel against float64, compiled once for all lengths."""

from dataclasses import replace

import numpy as np
import pytest
from support.cuda import needs_toolkit
from support.gpu import needs_opencl, run_kernel
from support.models import normal

from slicewright.schedules.composites import Attention, Matrices, Triangle
from slicewright.schedules.gpu.attention.blocking import Extents, best_blocking
from slicewright.schedules.gpu.choose import choose_attention
from slicewright.schedules.gpu.spec import cuda_spec, opencl_spec
from slicewright.schedules.sizes import at_sizes, new_symbol
from slicewright.schedules.workloads import Operation, TensorType, View

BATCH, LENGTH, CONTEXT = new_symbol(0, 8), new_symbol(1, 256), new_symbol(2, 256)
SIZES = [(1, 1, 1), (0, 3, 3), (1, 5, 0), (2, 1, 37), (1, 70, 75)]


def expected(q, k, v, padding):
    scores = 0.2 * q.astype(np.float64) @ k.astype(np.float64).swapaxes(-1, -2) + padding
    scores += np.where(np.tri(*scores.shape[-2:], 2, bool), 0, -np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return weights / weights.sum(-1, keepdims=True) @ v


def masked(spec, depth, width):
    """The kernel, with its inputs' and its output's views. Heads lie side by side."""
    shapes = [(LENGTH, depth), (CONTEXT, depth), (CONTEXT, width), (1, CONTEXT), (LENGTH, width)]
    types = [spec.weight_type] * 3 + ["float32"] * 2
    views = [
        View.dense(TensorType((BATCH, 2, *x), t), (0, 2, 1, 3)) for x, t in zip(shapes, types, strict=True)
    ]
    q, k, v, mask = (Matrices(position, (BATCH, 2)) for position in range(4))
    scores = (TensorType((BATCH, 2, LENGTH, CONTEXT)),)
    operations = Operation("Add", (0, 1), scores), Operation("Add", (3, 2), scores)
    workload = Attention(q, k, v, 0.2, (mask, Triangle(2, 0, -np.inf, "float32")), operations, 4)
    return choose_attention(workload, tuple(views[:4]), (0,) * 4, views[4], spec, 0), views


@pytest.mark.parametrize(
    ("language", "precision", "depth", "width", "tolerance"),
    [
        pytest.param("opencl", "float32", 19, 6, 1e-5, marks=needs_opencl),
        pytest.param("cuda", "float32", 24, 24, 1e-5, marks=needs_toolkit),
        pytest.param("cuda", "tf32", 32, 32, 3e-3, marks=needs_toolkit),
        pytest.param("cuda", "float16", 40, 32, 3e-3, marks=needs_toolkit),
    ],
)
def test_open_lengths_and_masks(language, precision, depth, width, tolerance):
    spec = replace(cuda_spec(80) if language == "cuda" else opencl_spec(), precision=precision)
    chosen, views = masked(spec, depth, width)
    assert chosen.precision == precision
    for sizes in SIZES:
        arrays = [normal(*at_sizes(x.shape, sizes), seed=i, dtype=x.dtype) for i, x in enumerate(views[:4])]
        arrays[3][:, 0, :, :66] = -np.inf  # early queries see nothing, and later ones nothing at first
        arrays[1][1:, 1, 20:21, 0] = np.nan
        (found,) = run_kernel(
            chosen.kernel, list(zip(arrays, views, strict=False)), views[4:], language, sizes
        )
        np.testing.assert_allclose(found, expected(*arrays), rtol=0, atol=tolerance)


@pytest.mark.parametrize(("spec", "width"), [(cuda_spec(75), 128), (opencl_spec(), 64)])
def test_usual_heads_fit_a_block_and_huge_ones_do_not(spec, width):
    assert best_blocking(Extents(8, 100, 100, width, width), spec)
    assert best_blocking(Extents(8, 100, 100, 4096, 4096), spec) is None
