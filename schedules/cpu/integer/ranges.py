"""Proves how large the sums of 8-bit filters can get."""

import numpy as np

from slicewright.schedules.cpu.integer.saturation import often_passed
from slicewright.schedules.cpu.integer.window import EXACT_FLOAT_BITS
from slicewright.schedules.workloads import Ranges

_VALUES_AT_ONCE = 1 << 22


def find_ranges(filters: np.ndarray, zero: np.ndarray | None) -> Ranges:
    """`filters` are less their zero points, one along the first axis. `zero` is the image's, if known."""
    below = None if zero is None else int(zero.item()) - int(np.iinfo(zero.dtype).min)
    down, up = (255, 255) if below is None else (below, 255 - below)
    largest, axes = 0, tuple(range(1, filters.ndim))
    for part in np.array_split(filters, min(1 + filters.size // _VALUES_AT_ONCE, len(filters))):
        positive = np.maximum(part, 0).sum(axis=axes, dtype=np.int64)
        negative = positive - part.sum(axis=axes, dtype=np.int64)
        largest = max(
            largest, (up * positive + down * negative).max(), (down * positive + up * negative).max()
        )
    return Ranges(
        sum_bits=max(int(largest).bit_length() + 1, EXACT_FLOAT_BITS),  # no kernel gains from fewer
        seven_bits=bool(filters.min() >= -64 and filters.max() <= 64),
        often_saturates=filters.dtype == np.int8 and often_passed(filters, 128 if below is None else below),
    )
