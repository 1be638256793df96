"""What a search looks for, and what it finds."""

from dataclasses import dataclass

import numpy as np

ROUNDING = 1e-9  # relative; sums of the same costs in another order differ by less


@dataclass(frozen=True)
class Goal:
    """Make the largest of `terms @ cost` least, with `limits @ cost` at most `ceilings`."""

    terms: np.ndarray
    limits: np.ndarray
    ceilings: np.ndarray

    def value(self, total: np.ndarray) -> float:
        return float((self.terms @ total).max())

    def admits(self, total: np.ndarray) -> bool:
        return bool((self.limits @ total <= self.ceilings).all())


@dataclass(frozen=True)
class Effort:
    tolerance: float  # a search stops once it has proved its result this near the best
    widths: tuple[int, ...]  # partial placements kept at a cut, in successive passes
    rounds: int  # of looking for better weights

    @staticmethod
    def for_size(units: int, options: int) -> "Effort":
        """As much effort as keeps each pass within about a second."""
        widest = max(1_500_000 // (units * options), 64 if units * options < 200_000 else 16)
        widths = tuple(sorted({min(width, widest) for width in (32, 1024, 32768)}))
        return Effort(ROUNDING, widths, 40) if units <= 12 else Effort(1e-3, widths, 16)


@dataclass(frozen=True)
class Solution:
    placement: np.ndarray | None  # None: none was found
    value: float
    lower_bound: float  # proved: no placement has a smaller value; infinite if there is none at all

    @property
    def bound(self) -> float | None:
        if self.value <= self.lower_bound * (1 + 10 * ROUNDING):
            return 1.0
        return self.value / self.lower_bound if self.lower_bound > 0 else None
