"""Estimates that hold up on a busy machine, where noise only ever adds time."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slicewright.pipeline.planning.profile import Transfer

_JITTER_SECONDS = 1e-3  # runs differ by less than this on a quiet machine too


def typical(samples: Any) -> Any:
    """The lower quartile along the first axis. It is right even if three runs in four are disturbed."""
    ordered = np.sort(samples, axis=0)
    return ordered[(len(ordered) - 1) // 4]


def median_if_watched(samples: Sequence[float], watch_seconds: float) -> float:
    """The median of a long measurement, which is disturbed as often as real use is. Otherwise `typical`."""
    return float(np.median(samples) if watch_seconds else typical(samples))


def quickest_and_spread(runs: Any) -> tuple[np.ndarray, float]:
    """Each column's least time, and the largest part by which a column's second least exceeds it.

    Two undisturbed runs agree. Where those two do not, the quickest may well have been disturbed too.
    """
    quickest, second = np.sort(runs, axis=0)[:2]
    apart = second - quickest > _JITTER_SECONDS
    return quickest, float((second[apart] / np.maximum(quickest[apart], 1e-9)).max(initial=1.0) - 1)


def repeat(run: Callable[[], Any], seconds: float, least: int = 3, most: int = 15) -> list[Any]:
    """The results of the runs that fit in `seconds`, and of at least `least` unless ten times that passes."""
    results, began = [run()], time.perf_counter()
    while len(results) < most:
        spent = time.perf_counter() - began
        if spent > (seconds if len(results) >= least else 10 * seconds):
            break
        results.append(run())
    return results


def fit_transfer(sizes: Sequence[float], seconds: Sequence[float]) -> Transfer:
    """The line of least relative error through two samples, or through one and either flat or the origin.

    Absolute errors are summed rather than squared, so that one bad sample does not tilt the line.
    """
    x, y = np.array(sizes, float), np.maximum(seconds, 0.0)
    if not y.any():
        return Transfer()
    lines = [(value, 0.0) for value in y]
    lines += [(0.0, value / size) for size, value in zip(x, y, strict=True) if size]
    for i, j in zip(*np.nonzero(x[:, None] < x), strict=True):
        slope = (y[j] - y[i]) / (x[j] - x[i])
        if slope >= 0 and y[i] >= slope * x[i]:
            lines.append((y[i] - slope * x[i], slope))
    scale = np.maximum(y, np.median(y[y > 0]))
    fixed, per_byte = min(lines, key=lambda line: (np.abs(line[0] + line[1] * x - y) / scale).sum())
    return Transfer(seconds=fixed, seconds_per_byte=per_byte)
