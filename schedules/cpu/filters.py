"""Rewrites filters so that the plain convolution kernels serve small groups and transposed convolution."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from slicewright.schedules.sizes import possibly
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


class _Run(NamedTuple):
    """A phase along one axis."""

    start: int
    size: int
    taps: list[int]
    dilation: int
    pad: int


def phases(workload: ConvTranspose) -> list[Phase]:
    found = []
    for y, x in product(_runs(workload, 0), _runs(workload, 1)):
        size = len(y.taps) or 1, len(x.taps) or 1
        window = Window(size, (1, 1), (y.dilation, x.dilation), (y.pad, x.pad, 0, 0))
        found.append(Phase((y.start, x.start), (y.size, x.size), window, (y.taps, x.taps)))
    return found


def _runs(workload: ConvTranspose, axis: int) -> Iterator[_Run]:
    window, extent = workload.window, workload.output[2 + axis]
    stride, dilation, pad = window.strides[axis], window.dilations[axis], window.pads[axis]
    for start in (start for start in range(stride) if possibly(start < extent)):
        taps = [
            tap for tap in reversed(range(window.size[axis])) if (start + pad - tap * dilation) % stride == 0
        ]
        before = (taps[0] * dilation - start - pad) // stride if taps else 0
        yield _Run(start, -((start - extent) // stride), taps, dilation // math.gcd(stride, dilation), before)
