"""Rewrites filters so that the plain convolution kernels serve small groups and transposed convolution."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from slicewright.schedules.workloads import ConvTranspose, Window


def groups_to_merge(filters: int, groups: int, lanes: int) -> int:
    """How many neighbouring groups share one vector of output channels."""
    return max(count for count in range(1, max(lanes * groups // filters, 1) + 1) if groups % count == 0)


def merge_groups(filters: np.ndarray, groups: int, count: int) -> np.ndarray:
    """Filters for `groups / count` groups, with zeros between channels of different groups."""
    if count == 1:
        return filters
    parts = filters.reshape(groups // count, count, -1, *filters.shape[1:])
    merged = np.zeros((*parts.shape[:3], count, *parts.shape[3:]), filters.dtype)
    for i in range(count):
        merged[:, i, :, i] = parts[:, i]
    return merged.reshape(len(filters), -1, *filters.shape[2:])


@dataclass(frozen=True)
class Phase:
    """The outputs of a transposed convolution that lie a stride apart. They are a convolution of stride 1."""

    start: tuple[int, int]
    size: tuple[int, int]
    window: Window
    taps: tuple[list[int], list[int]]

    def filters(self, transposed: np.ndarray) -> np.ndarray:
        filters = transposed.swapaxes(0, 1)
        if not all(self.taps):  # a stride wider than the filter leaves these outputs with only the bias
            return np.zeros((*filters.shape[:2], *self.window.size), filters.dtype)
        return filters[:, :, self.taps[0]][:, :, :, self.taps[1]]


def phases(workload: ConvTranspose) -> list[Phase]:
    window, axes = workload.window, []
    for size, stride, dilation, pad, extent in zip(
        window.size, window.strides, window.dilations, window.pads, workload.output[2:], strict=False
    ):
        axis = []
        for start in range(min(stride, extent)):
            taps = [tap for tap in reversed(range(size)) if (start + pad - tap * dilation) % stride == 0]
            before = (taps[0] * dilation - start - pad) // stride if taps else 0
            axis.append(
                (
                    start,
                    len(range(start, extent, stride)),
                    taps,
                    dilation // math.gcd(stride, dilation),
                    before,
                )
            )
        axes.append(axis)
    result = []
    for pair in product(*axes):
        start, size, taps, dilations, pads = zip(*pair, strict=True)
        window = Window((len(taps[0]) or 1, len(taps[1]) or 1), (1, 1), dilations, (*pads, 0, 0))
        result.append(Phase(start, size, window, taps))
    return result
