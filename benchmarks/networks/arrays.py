"""Named arrays on disk, in order, and how far they are from the expected ones."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]


def save_arrays(path: Path, arrays: Arrays) -> None:
    """`path` lists the names, which may be any text, and is written last."""
    np.savez(path.with_suffix(".npz"), *arrays.values())
    path.write_text(json.dumps(list(arrays)), encoding="utf-8")


def load_arrays(path: Path) -> Arrays:
    with np.load(path.with_suffix(".npz")) as stored:
        return {name: stored[f"arr_{index}"] for index, name in enumerate(json.loads(path.read_bytes()))}


def error_over_peak(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The largest difference in any output, over that output's peak. Infinite for a NaN or a wrong shape."""
    if [output.shape for output in outputs] != [reference.shape for reference in expected]:
        return math.inf
    worst = 0.0
    for output, reference in zip(outputs, expected, strict=True):
        reference = reference.astype(np.float64)
        difference = np.abs(output - reference).max(initial=0)
        if not np.isfinite(difference):
            return math.inf
        worst = max(worst, float(difference / (np.abs(reference).max(initial=0) or 1)))
    return worst
