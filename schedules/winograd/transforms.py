"""Cook-Toom matrices for any tile and filter size. No TVM is imported here."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import polynomial

# The estimated error of one layer, as a share of its output's peak, above which a tile is not used.
# A deep network adds up such errors and must stay under 1e-4.
ERROR_LIMIT = 3.1e-5
LARGEST_TILE = 10


@dataclass(frozen=True, eq=False)
class Transform:
    """The 1-D correlation of `t` values `d` with a filter `g` is `output @ ((filter @ g) * (input @ d))`."""

    input: np.ndarray  # t x t
    filter: np.ndarray  # t x r
    output: np.ndarray  # m x t, where m = t - r + 1

    @cached_property
    def gain(self) -> float:
        """How much more rounding error the worst output has than a direct sum, for uncorrelated data."""
        energy = (self.input**2).sum(axis=1) * (self.filter**2).sum(axis=1)
        return math.sqrt((self.output**2 @ energy).max() / self.filter.shape[1])


# By the number of finite points: the magnitudes of least `gain`, found by a numerical search, or powers of
# two where those do as well.
_MAGNITUDES = {
    4: (0.714, 1.768),
    5: (0.5**0.5, 2**0.5),
    6: (1.0, 0.55, 2.15),
    7: (1.0, 0.5, 2.0),
    8: (1.14, 0.77, 2.15, 0.305),
    9: (1.19, 0.84, 2.19, 0.455),
}


def _points(count: int) -> list[float]:
    """Zero, then pairs of opposite sign that are spread around 1, so that transforms can share sums."""
    pairs = count // 2
    magnitudes = _MAGNITUDES.get(count) or [1.6 ** (i - (pairs - 1) / 2) for i in range(pairs)]
    return [0.0, *(sign * magnitude for magnitude in magnitudes for sign in (1, -1))][:count]


@cache
def transform(t: int, r: int) -> Transform:
    """The matrices for tiles of `t` inputs and filters of `r` taps, with `t >= r`."""
    m = t - r + 1
    if r == 1:
        return Transform(np.eye(t), np.ones((t, 1)), np.eye(t))
    if m == 1:
        return Transform(np.eye(t), np.eye(t), np.ones((1, t)))
    points = _points(t - 1)
    inputs, filters, outputs = np.zeros((t, t)), np.zeros((t, r)), np.zeros((m, t))
    for i, point in enumerate(points):
        lagrange = polynomial.polyfromroots(points[:i] + points[i + 1 :])
        inputs[i, :-1] = lagrange
        filters[i] = point ** np.arange(r) / polynomial.polyval(point, lagrange)
        outputs[:, i] = point ** np.arange(m)
    # The point at infinity.
    inputs[-1] = polynomial.polyfromroots(points)
    filters[-1, -1] = outputs[-1, -1] = 1
    return Transform(_snap(inputs), filters, _snap(outputs))


def gradient_transform(t: int, r: int) -> Transform:
    """For backward-weights: `t` inputs and `t - r + 1` output gradients give `r` filter gradients.

    The forward pass is linear in the filter, so this is its transpose, with the same tiles.
    """
    forward = transform(t, r)
    return Transform(forward.input, forward.output.T, forward.filter.T)


def _snap(matrix: np.ndarray) -> np.ndarray:
    """Make exact the zeros and ones that rounding blurred, for they cost no multiplication."""
    nearest = np.round(matrix)
    return np.where(np.abs(matrix - nearest) < 1e-12, nearest, matrix)


def estimated_error(vertical: Transform, horizontal: Transform, channels: int = 64) -> float:
    """The largest float32 error of a 2-D tile as a share of the output's peak."""
    return 2.2e-7 * vertical.gain * horizontal.gain * math.sqrt(max(channels, 32) / 64)
