"""Cook-Toom matrices for any tile and filter size. No TVM is imported here."""

import math
from collections.abc import Sequence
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
    scale: int = 1  # the result comes out this many times too large

    @cached_property
    def transposed(self) -> "Transform":
        """For backward-weights: `t` inputs and `m` output gradients give `r` filter gradients.

        The forward pass is linear in the filter, so this is its transpose, with the same tiles.
        """
        return Transform(self.input, self.output.T, self.filter.T, self.scale)

    @cached_property
    def gain(self) -> float:
        """How much more rounding error the worst output has than a direct sum, for uncorrelated data."""
        energy = (self.input**2).sum(axis=1) * (self.filter**2).sum(axis=1)
        return math.sqrt((self.output**2 @ energy).max() / self.filter.shape[1]) / self.scale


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
    return _cook_toom(_points(t - 1), r)


@cache
def whole_transform(t: int, r: int) -> Transform:
    """As `transform`, in whole numbers, for integer operands: the points are 0, 1, -1, 2, -2 and so on."""
    points = [(i + 1) // 2 * (1 if i % 2 else -1) for i in range(t - 1)]
    plain = _cook_toom(points, r)
    denominators = (math.prod(point - other for other in points if other != point) for point in points)
    scale = math.lcm(*denominators) if 1 < r < t else 1
    # The point at infinity is scaled after the product, which keeps the transformed filters small.
    factors = np.array([scale] * (t - 1) + [1])
    filters, outputs = plain.filter * factors[:, None], plain.output * (scale // factors)
    return Transform(np.round(plain.input), np.round(filters), np.round(outputs), scale)


def _cook_toom(points: Sequence[float], r: int) -> Transform:
    """Interpolates at `points` and at infinity."""
    t = len(points) + 1
    m = t - r + 1
    if r == 1:
        return Transform(np.eye(t), np.ones((t, 1)), np.eye(t))
    if m == 1:
        return Transform(np.eye(t), np.eye(t), np.ones((1, t)))
    inputs, filters, outputs = np.zeros((t, t)), np.zeros((t, r)), np.zeros((m, t))
    for i, point in enumerate(points):
        lagrange = polynomial.polyfromroots([*points[:i], *points[i + 1 :]])
        inputs[i, :-1] = lagrange
        filters[i] = point ** np.arange(r) / polynomial.polyval(point, lagrange)
        outputs[:, i] = point ** np.arange(m)
    # The point at infinity.
    inputs[-1] = polynomial.polyfromroots(points)
    filters[-1, -1] = outputs[-1, -1] = 1
    return Transform(_snap(inputs), filters, _snap(outputs))


def _snap(matrix: np.ndarray) -> np.ndarray:
    """Make exact the zeros and ones that rounding blurred, for they cost no multiplication."""
    nearest = np.round(matrix)
    return np.where(np.abs(matrix - nearest) < 1e-12, nearest, matrix)


def estimated_error(vertical: Transform, horizontal: Transform, channels: int = 64) -> float:
    """The largest float32 error of a 2-D tile as a share of the output's peak."""
    return 2.2e-7 * vertical.gain * horizontal.gain * math.sqrt(max(channels, 32) / 64)
