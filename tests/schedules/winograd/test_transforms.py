import numpy as np
import pytest

from slicewright.schedules.winograd.sums import shared_sums
from slicewright.schedules.winograd.transforms import transform, whole_transform

SIZES = [(t, r) for t in range(1, 13) for r in range(1, t + 1)]


@pytest.mark.parametrize(("t", "r"), SIZES)
def test_matrices_correlate_and_their_sums_are_the_matrices(t, r):
    rng, matrices = np.random.default_rng(t), transform(t, r)
    values, taps = rng.standard_normal(t), rng.standard_normal(r)
    found = matrices.output @ ((matrices.filter @ taps) * (matrices.input @ values))
    np.testing.assert_allclose(found, np.correlate(values, taps), atol=1e-10)
    for matrix in (matrices.input, matrices.output):
        sums = shared_sums(matrix).evaluate(values, lambda terms: sum(a * b for a, b in terms))
        np.testing.assert_allclose(sums, matrix @ values, atol=1e-10)


@pytest.mark.parametrize("t", [6, 8, 10])
def test_sharing_saves_a_fifth_of_the_operations(t):
    for matrix in (transform(t, 3).input, transform(t, 3).output):
        assert shared_sums(matrix).operations <= 0.8 * np.count_nonzero(matrix)


@pytest.mark.parametrize(("t", "r"), [(t, r) for t, r in SIZES if t <= 10])
def test_whole_matrices_correlate_exactly(t, r):
    rng, whole = np.random.default_rng(t), whole_transform(t, r)
    values, taps = rng.integers(-128, 128, t), rng.integers(-128, 128, r)
    inward, filters, outward = (
        matrix.astype(np.int64) for matrix in (whole.input, whole.filter, whole.output)
    )
    assert (
        outward @ ((filters @ taps) * (inward @ values)) == whole.scale * np.correlate(values, taps)
    ).all()
