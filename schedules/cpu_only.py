"""Workloads whose loops follow time or data, so that no generic kernel can say them. Only CPUs run them."""

from dataclasses import dataclass
from typing import Literal

from slicewright.schedules.workloads import Operation

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


@dataclass(frozen=True)
class Recurrent:
    """ONNX's LSTM, GRU or RNN in float32, with constant weights and time as the first axis."""

    cell: str  # one of `GATES`
    operands: tuple[str, ...]  # those that are given, of: x, w, r, bias, lengths, h, c, peepholes
    results: tuple[str, ...]  # those that are wanted, of: y, h, c
    backwards: tuple[bool, ...]  # for each direction
    activations: tuple[tuple[Operation, ...], ...]  # for each direction, in ONNX's order
    clip: float | None = None
    coupled: bool = False  # whether an LSTM's forget gate is 1 less its input gate
    resets_first: bool = False  # whether a GRU's reset gate scales the state before the product, not after


@dataclass(frozen=True)
class Scatter:
    """Operands: the data, the indices and the updates, which are applied in row-major order."""

    axis: int | None  # None for ScatterND
    combine: str | None  # the elementwise operator of the old value and the update, or None to replace it


@dataclass(frozen=True)
class TopK:
    """Results: the values, best first, and their indices. Of equal values the earlier one is better."""

    axis: int
    largest: bool


@dataclass(frozen=True)
class RoiAlign:
    """Operands: NCHW images, a box for each region, and the number of each region's image."""

    mode: Literal["avg", "max"]
    scale: float
    samples: int  # along each side of a bin; 0 for about one a pixel
    half_pixel: bool


CpuOnly = Recurrent | Scatter | TopK | RoiAlign
