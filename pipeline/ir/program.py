"""A program: a model, or a stand-alone kernel, lowered for one back end."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from slicewright.pipeline.ir.attributes import Attribute
from slicewright.schedules.workloads import Shape, View
from slicewright.targets.processor import Kind

Kernel = TypeVar("Kernel")


@dataclass(frozen=True, eq=False)
class Buffer:
    """A stretch of working memory. Its offset is chosen later, once it is known how long it lives."""

    nbytes: int


@dataclass(frozen=True)
class BufferView:
    """Where and how a tensor lies. Several may lie in one buffer."""

    buffer: Buffer
    offset: int  # bytes
    view: View

    @staticmethod
    def new(view: View) -> "BufferView":
        return BufferView(Buffer(view.span * np.dtype(view.dtype).itemsize), 0, view)

    @staticmethod
    def temporary(nbytes: int) -> "BufferView":
        return BufferView.new(View((nbytes,), (1,), "uint8"))

    def part(self, starts: Sequence[int], shape: Shape, steps: Sequence[int] | None = None) -> "BufferView":
        view = self.view
        first = sum(start * stride for start, stride in zip(starts, view.strides, strict=True))
        strides = tuple(a * b for a, b in zip(view.strides, steps or [1] * len(shape), strict=True))
        offset = self.offset + first * np.dtype(view.dtype).itemsize
        return BufferView(self.buffer, offset, View(shape, strides, view.dtype))

    def along(self, axis: int, start: int, shape: Shape) -> "BufferView":
        return self.part([start * (i == axis) for i in range(len(shape))], shape)

    def seen_as(self, view: View) -> "BufferView":
        return BufferView(self.buffer, self.offset, view)


@dataclass(frozen=True, eq=False)
class Weight:
    """A constant as a kernel reads it. It is only made while the weights are written."""

    key: Hashable  # weights with equal keys are equal, and are stored once
    make: Callable[[], np.ndarray]

    def changed(self, how: Hashable, change: Callable[[np.ndarray], np.ndarray]) -> "Weight":
        """`how` tells `change` apart from other changes of this weight."""
        return Weight((self.key, how), lambda: change(self.make()))


Operand = BufferView | Weight


@dataclass(frozen=True)
class Step(Generic[Kernel]):
    """One call of a kernel."""

    layer: str
    kernel: Kernel
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class LoweredUnit(Generic[Kernel]):
    inputs: Sequence[str]
    outputs: Sequence[str]
    steps: Sequence[Step[Kernel]] = ()  # a unit of views has none
    supported: bool = True


@dataclass(frozen=True)
class KernelChoice:
    """How a layer is computed on one kind of processor, for tables and reports."""

    algorithm: str  # "winograd", "direct", "pointwise", "depthwise", "dense", "view", ...
    t: int | None = None
    q: int | None = None
    tuned: bool = False
    integer: bool = False  # whether it computes on 8-bit tensors
    precision: str = "float32"  # the lowest that it rounds to

    def __str__(self) -> str:
        sizes = [f"{name}={value}" for name, value in (("t", self.t), ("q", self.q)) if value]
        return " ".join([*["int8"] * self.integer, self.algorithm, *sizes])


@dataclass(frozen=True)
class Program(Generic[Kernel]):
    inputs: Sequence[str]  # alive from the start
    outputs: Sequence[str]  # alive to the end
    tensors: dict[str, BufferView]  # those that the supported units read and make
    units: list[LoweredUnit[Kernel]]
    choices: dict[str, KernelChoice] = field(default_factory=dict)  # by layer name
    problems: dict[str, list[Any]] = field(default_factory=dict)  # by layer name: what tuning can work on

    def steps(self) -> Iterator[Step[Kernel]]:
        return (step for unit in self.units for step in unit.steps)

    def crossing_tensors(self) -> dict[str, BufferView]:
        """Those that the caller or another processor may write or read."""
        units = (unit for unit in self.units if unit.supported)
        return {name: self.tensors[name] for unit in units for name in (*unit.inputs, *unit.outputs)}


PROGRAMS = Attribute[dict[Kind, Program]]("programs")  # of the module, once it is lowered
