"""What a layer computes, free of names, weights and targets. Frozen, so that equal layers share a kernel.

Shapes are logical, in ONNX's axis order. How a tensor lies in memory is a `View`. No TVM is imported here.
"""

import math
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

import numpy as np

from slicewright.schedules.sizes import exact_quotient

Shape = tuple[int, ...]  # an extent may be open: see `schedules.sizes`
Promise = tuple[int | tuple[int, int], ...]  # a shape in which an extent may be a range: lowest and highest


def broadcast(*shapes: Shape) -> Shape:
    """As NumPy's. Raises `ValueError` unless the extents of an axis that are not 1 are the same size."""
    result = []
    for extents in zip_longest(*map(reversed, shapes), fillvalue=1):
        extent, *others = set(extents) - {1} or {1}
        if others:
            raise ValueError(f"the shapes {shapes} do not broadcast")
        result.append(extent)
    return tuple(reversed(result))


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: str = "float32"  # a NumPy name

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class View:
    """A tensor in memory: element `i` lies `sum(i * strides)` elements after the pointer a kernel gets."""

    shape: Shape
    strides: Shape
    dtype: str = "float32"

    @staticmethod
    def dense(tensor: TensorType, order: Shape | None = None) -> "View":
        """A view without gaps whose axes lie in `order`, outermost first."""
        strides, step = [0] * len(tensor.shape), 1
        for axis in reversed(order or range(len(tensor.shape))):
            strides[axis], step = step, step * tensor.shape[axis]
        return View(tensor.shape, tuple(strides), tensor.dtype)

    def reshaped(self, shape: Shape) -> "View | None":
        """The same memory seen with another shape, if strides can describe that."""
        runs = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n != 1]
        strides, left, step = [], 1, 1
        for extent in reversed(shape):
            while (rest := exact_quotient(left, extent)) is None:
                outer, stride = runs.pop()
                if left == 1:
                    step = stride
                elif stride != step * left:
                    return None
                left *= outer
            strides.append(step)
            left, step = rest, step * extent
        return View(shape, tuple(reversed(strides)), self.dtype)

    @property
    def span(self) -> int:
        """Elements from the first to just past the last."""
        if 0 in self.shape:
            return 0
        return 1 + sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))

    @property
    def nbytes(self) -> int:
        """Of the span."""
        return self.span * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Operation:
    """One operator. Operands that only steer it (axes, pads, scales, bounds) are among its attributes."""

    op: str  # an ONNX operator type
    inputs: tuple[int, ...]  # value numbers
    outputs: tuple[TensorType, ...]  # each takes the next value number
    attributes: tuple[tuple[str, Any], ...] = ()  # hashable values

    def __getitem__(self, name: str) -> Any:
        return dict(self.attributes)[name]


@dataclass(frozen=True)
class Generic:
    """Operators run as one kernel. Values are numbered: the inputs, then each operation's outputs."""

    inputs: tuple[TensorType, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Epilogue:
    """Elementwise float32 operators on a kernel's result before it is stored.

    Value 0 is the result; the operands follow, then each operation's output. The last value is stored.
    An operand is a number, a constant with one value for each output `"channel"`, or a `"full"` tensor
    of the output's shape. A bias is an Add of a channel operand. Only integer kernels take a `"scalar"`,
    which is a tensor of one value.
    """

    operands: tuple[float | Literal["scalar", "channel", "full"], ...] = ()
    operations: tuple[Operation, ...] = ()


@dataclass(frozen=True)
class Window:
    """A 2-D sliding window. Positions outside the image are padding."""

    size: tuple[int, int] = (1, 1)
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right


@dataclass(frozen=True)
class Ranges:
    """What 8-bit weights, and the input's zero point, allow an integer kernel to count on."""

    sum_bits: int = 32  # that hold any sum, its sign included
    seven_bits: bool = False  # no weight passes 64, so no two products together pass 16 bits
    often_saturates: bool = False  # they would for usual inputs


@dataclass(frozen=True)
class OperandTypes:
    """The element types of a product, as NumPy names them."""

    left: str = "float32"  # the input
    right: str = "float32"  # the filters, the weights or the second factor
    output: str = "float32"
    ranges: Ranges | None = None  # of 8-bit weights, once a back end has looked at them


@dataclass(frozen=True)
class Conv:
    """A convolution. Operands: the NCHW input, filters (K, C/groups, R, S), the epilogue's."""

    input: Shape
    output: Shape
    window: Window = Window()
    groups: int = 1
    epilogue: Epilogue = Epilogue()
    types: OperandTypes = OperandTypes()


@dataclass(frozen=True)
class ConvTranspose:
    """As `Conv`, transposed, with filters (C, K, R, S) in one group. Only the top and left pads count."""

    input: Shape
    output: Shape
    window: Window
    epilogue: Epilogue = Epilogue()
    types: OperandTypes = OperandTypes()


@dataclass(frozen=True)
class Dense:
    """A product. Operands: the input (..., C), constant weights (C, K), the epilogue's."""

    input: Shape
    output: Shape
    epilogue: Epilogue = Epilogue()
    types: OperandTypes = OperandTypes()


@dataclass(frozen=True)
class MatMul:
    """A product of two run-time tensors of rank 2 or more. Their leading axes broadcast."""

    left: Shape
    right: Shape
    output: Shape
    epilogue: Epilogue = Epilogue()
    types: OperandTypes = OperandTypes()


@dataclass(frozen=True)
class Pool:
    """Pooling of an NCHW tensor. `"mean"` does not count padding; `"padded_mean"` does."""

    input: Shape
    output: Shape
    window: Window
    mode: Literal["max", "mean", "padded_mean"]
    dtype: str = "float32"  # of the input
    centred: bool = False  # whether its zero point is a second operand, which is subtracted from it
    epilogue: Epilogue = Epilogue()  # only if it is centred


Workload = Conv | ConvTranspose | Dense | MatMul | Pool | Generic
