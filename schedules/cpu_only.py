"""Workloads that no generic kernel can say, and for which only CPUs have kernels."""

from dataclasses import dataclass, field
from typing import Literal

from slicewright.schedules.workloads import Epilogue, OperandTypes, Operation, Shape, Window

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
class Suppress:
    """NonMaxSuppression. Its output's length is a late size."""

    operands: tuple[str, ...]  # those that are given, of: boxes, scores, most, overlap, score
    centred: bool  # whether a box is its centre and size, or else two corners
    most: int  # the boxes that a class may keep, as far as that is known when compiling


@dataclass(frozen=True)
class RoiAlign:
    """Operands: NCHW images, a box for each region, and the number of each region's image."""

    mode: Literal["avg", "max"]
    scale: float
    samples: int  # along each side of a bin; 0 for about one a pixel
    half_pixel: bool


@dataclass(frozen=True)
class VolumeConv:
    """A `Conv` or a `ConvTranspose` of NCDHW tensors."""

    input: Shape
    output: Shape
    window: Window  # along the height and the width
    depth: Window  # its first axis is the depth
    groups: int = 1
    transposed: bool = False
    epilogue: Epilogue = field(default_factory=Epilogue)
    types: OperandTypes = field(default_factory=OperandTypes)  # always float32


@dataclass(frozen=True)
class Slices:
    """Slice z of `count` reads a volume's slices `z * stride + tap * dilation - pad`, or zeros outside it."""

    count: int
    taps: int
    stride: int
    dilation: int
    pad: int


CpuOnly = VolumeConv | Recurrent | Scatter | TopK | Suppress | RoiAlign
