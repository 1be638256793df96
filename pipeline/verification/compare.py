"""How far a result is from the expected one."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

TOLERANCE = 1e-4  # of the expected tensor's peak
HALF_TOLERANCE = 1e-2  # the same, for float16
MARGIN = 0.5  # the part of the tolerance that samples may use; the rest is for inputs that round worse


@dataclass(frozen=True)
class Difference:
    error: float = 0.0  # the largest difference over the peak; infinite for another shape, type or NaN
    share: float = 0.0  # of the elements that are past the tolerance
    tensor: str = ""
    count: int = 0  # of those elements; 0 for another shape or type

    @property
    def passed(self) -> bool:
        return self.share == 0

    @property
    def how(self) -> str:
        if not math.isinf(self.error):
            return f"differs by {self.error:.1e} of its peak"
        if self.count:
            return f"differs in {self.count} of its {round(self.count / self.share)} values"
        return "differs in shape or type"

    def __str__(self) -> str:
        return f"{self.tensor!r} {self.how}"


def compare(
    found: Mapping[str, Any],
    expected: Mapping[str, Any],
    tolerance: float = TOLERANCE,
    least_peaks: Mapping[str, float] | None = None,
) -> Difference:
    """The worst of the expected tensors. One whose peak is below its `least_peaks` is judged by that."""
    peaks = least_peaks or {}
    return worst(
        _compare(name, found[name], value, tolerance, peaks.get(name, 0)) for name, value in expected.items()
    )


def worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda item: (item.share, item.error), default=Difference())


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def peak(value: Any) -> float:
    """The largest finite magnitude in an array of floats, and 0 for anything else."""
    return float(np.max(np.abs(value), where=np.isfinite(value), initial=0)) if is_float(value) else 0.0


def mismatches(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Which elements are past the tolerance."""
    return _measure(found, expected, TOLERANCE, 0)[1]


def _compare(name: str, found: Any, expected: Any, tolerance: float, least_peak: float) -> Difference:
    unlike = Difference(math.inf, 1.0, name)
    if isinstance(expected, dict):  # a map
        if not isinstance(found, dict) or found.keys() != expected.keys():
            return unlike
        found, expected = np.array([found[key] for key in expected]), np.array(list(expected.values()))
    if isinstance(expected, list):  # a sequence
        if not isinstance(found, list) or len(found) != len(expected):
            return unlike
        pairs = zip(found, expected, strict=True)
        return worst(_compare(name, ours, theirs, tolerance, least_peak) for ours, theirs in pairs)
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return unlike
    if expected.size == 0:
        return Difference(tensor=name)
    error, past = _measure(found, expected, tolerance, least_peak)
    return Difference(error, float(np.mean(past)), name, int(np.sum(past)))


def _measure(
    found: np.ndarray, expected: np.ndarray, tolerance: float, least_peak: float
) -> tuple[float, np.ndarray]:
    """The error, and which elements are past the tolerance."""
    if not is_float(expected):
        unequal = np.asarray(found != expected)
        return math.inf if unequal.any() else 0.0, unequal
    # Below the smallest normal number, processors differ in whether they round to zero.
    scale = max(peak(expected), least_peak, float(np.finfo(np.float32).tiny) / tolerance)
    if expected.dtype == np.float16:
        tolerance = HALF_TOLERANCE
        found, expected = found.astype(np.float32), expected.astype(np.float32)
    with np.errstate(all="ignore"):
        equal = (found == expected) | (np.isnan(found) & np.isnan(expected))
        gaps = np.where(equal, 0, np.abs(found - expected))
    gaps[np.isnan(gaps)] = np.inf
    return float(gaps.max()) / scale, gaps > tolerance * scale
