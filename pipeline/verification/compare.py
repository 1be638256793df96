"""How far a result is from the expected one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

TOLERANCE = 1e-4  # of the expected tensor's peak
HALF_TOLERANCE = 1e-2  # the same, for float16


@dataclass(frozen=True)
class Difference:
    error: float = 0.0  # the largest difference over the peak; infinite for another shape, type or NaN
    share: float = 0.0  # of the elements that are past the tolerance
    tensor: str = ""

    @property
    def passed(self) -> bool:
        return self.share == 0

    def __str__(self) -> str:
        if math.isinf(self.error):
            return f"{self.tensor!r} differs in shape, type, or values that must be equal"
        return f"{self.tensor!r} differs by {self.error:.1e} of its peak"


def compare(
    found: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float = TOLERANCE
) -> Difference:
    """The worst of the expected tensors."""
    differences = [_compare(name, found[name], value, tolerance) for name, value in expected.items()]
    return _worst(differences)


def _worst(differences: list[Difference]) -> Difference:
    return max(differences, key=lambda item: (item.share, item.error), default=Difference())


def _compare(name: str, found: Any, expected: Any, tolerance: float) -> Difference:
    unlike = Difference(math.inf, 1.0, name)
    if isinstance(expected, dict):  # a map
        if not isinstance(found, dict) or found.keys() != expected.keys():
            return unlike
        found, expected = np.array([found[key] for key in expected]), np.array(list(expected.values()))
    if isinstance(expected, list):  # a sequence
        if not isinstance(found, list) or len(found) != len(expected):
            return unlike
        return _worst([_compare(name, *pair, tolerance) for pair in zip(found, expected, strict=True)])
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return unlike
    if expected.size == 0:
        return Difference(tensor=name)
    if expected.dtype.kind != "f":
        share = float(np.mean(found != expected))
        return Difference(math.inf if share else 0.0, share, name)

    if expected.dtype == np.float16:
        tolerance = HALF_TOLERANCE
        found, expected = found.astype(np.float32), expected.astype(np.float32)
    peak = float(np.max(np.abs(expected), where=np.isfinite(expected), initial=0))
    with np.errstate(all="ignore"):
        equal = (found == expected) | (np.isnan(found) & np.isnan(expected))
        gaps = np.where(equal, 0, np.abs(found - expected))
    gaps[np.isnan(gaps)] = np.inf
    # Below the smallest normal number, processors differ in whether they round to zero.
    scale = max(peak, float(np.finfo(np.float32).tiny) / tolerance)
    return Difference(float(gaps.max()) / scale, float(np.mean(gaps > tolerance * scale)), name)
