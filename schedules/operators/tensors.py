"""The few kinds of lazy tensor in which every operator is written, and which each back end lowers."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from slicewright.schedules.operators.functions import Value
from slicewright.schedules.sizes import indicator
from slicewright.schedules.workloads import Shape, broadcast

Combiner = Literal["sum", "product", "max", "min", "peak"]  # a peak is a maximum that may miss a NaN


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: Shape
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Input(Tensor):
    number: int


@dataclass(frozen=True, eq=False)
class Fill(Tensor):
    value: float


@dataclass(frozen=True, eq=False)
class Position(Tensor):
    """Each element's own index along `axis`."""

    axis: int


@dataclass(frozen=True, eq=False)
class Map(Tensor):
    """`function(functions, *elements)` of sources that have this rank and broadcast to this shape."""

    function: Callable[..., Value]
    sources: tuple[Tensor, ...]
    cost: int = 1  # roughly, in loads and stores


@dataclass(frozen=True, eq=False)
class Reshaped(Tensor):
    source: Tensor


@dataclass(frozen=True, eq=False)
class Strided(Tensor):
    """Each axis of the source is read at `start + step * index[axis]`."""

    source: Tensor
    reads: tuple[tuple[int, int, int], ...]  # axis, start, step


@dataclass(frozen=True, eq=False)
class Joined(Tensor):
    sources: tuple[Tensor, ...]
    axis: int


@dataclass(frozen=True, eq=False)
class Taken(Tensor):
    """Each axis of the source is read at one of this tensor's axes, or where an integer tensor says."""

    source: Tensor
    reads: tuple[int | Tensor, ...]


@dataclass(frozen=True, eq=False)
class Checked(Tensor):
    """The user's indices into an axis of `extent`, counted from its start. One outside it is an error."""

    source: Tensor
    extent: int


@dataclass(frozen=True, eq=False)
class Reduced(Tensor):
    """Keeps the reduced axes, with extent 1."""

    source: Tensor
    axes: tuple[int, ...]
    combiner: Combiner


@dataclass(frozen=True, eq=False)
class Stored(Tensor):
    """The source, computed once and kept in memory."""

    source: Tensor


def sources_of(tensor: Tensor) -> tuple[Tensor, ...]:
    if isinstance(tensor, Map | Joined):
        return tensor.sources
    if isinstance(tensor, Taken):
        return (tensor.source, *(read for read in tensor.reads if isinstance(read, Tensor)))
    return (tensor.source,) if isinstance(tensor, Reshaped | Strided | Checked | Reduced | Stored) else ()


def neutral(combiner: Combiner, dtype: str) -> float:
    """The value that leaves a reduction unchanged."""
    if combiner in ("sum", "product"):
        return int(combiner == "product")
    low, high = (-math.inf, math.inf) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return high if combiner == "min" else low


def replaced(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    if math.prod(shape) != x.size:
        raise ValueError(f"{x.shape} cannot be reshaped to {tuple(shape)}")
    source = x.source if isinstance(x, Reshaped) else x
    return source if source.shape == tuple(shape) else Reshaped(tuple(shape), x.dtype, source)


def with_rank(x: Tensor, rank: int) -> Tensor:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along `axis`."""
    return reshape(x, replaced((1,) * rank, axis, x.size))


def mapped(function: Callable[..., Value], *sources: Tensor, dtype: str = "", cost: int = 1) -> Tensor:
    shape = broadcast(*(source.shape for source in sources))
    aligned = tuple(with_rank(source, len(shape)) for source in sources)
    return Map(shape, dtype or sources[0].dtype, function, aligned, cost)


def weighted_sum(pairs: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    def total(_: object, *factors: Value) -> Value:
        return reduce(operator.add, map(operator.mul, factors[::2], factors[1::2]))

    return mapped(total, *(factor for pair in pairs for factor in pair))


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    reads = tuple((list(order).index(axis), 0, 1) for axis in range(x.rank))
    return Strided(tuple(x.shape[axis] for axis in order), x.dtype, x, reads)


def expand(x: Tensor, shape: Shape) -> Tensor:
    """An open extent that differs from the wanted one is repeated for the requests in which it is 1."""
    x = with_rank(x, len(shape))
    steps = (
        int(n != 1) if n == wanted else indicator(n > 1) for n, wanted in zip(x.shape, shape, strict=True)
    )
    return Strided(shape, x.dtype, x, tuple((axis, 0, step) for axis, step in enumerate(steps)))


def part(x: Tensor, axis: int, start: int, count: int, step: int = 1) -> Tensor:
    reads = tuple((a, start, step) if a == axis else (a, 0, 1) for a in range(x.rank))
    return Strided(replaced(x.shape, axis, count), x.dtype, x, reads)


def join(sources: Sequence[Tensor], axis: int) -> Tensor:
    first, *others = (source for source in sources if source.shape[axis] != 0)
    extent = sum(source.shape[axis] for source in sources)
    return (
        Joined(replaced(first.shape, axis, extent), first.dtype, (first, *others), axis) if others else first
    )


def reduced(x: Tensor, axes: Sequence[int], combiner: Combiner) -> Tensor:
    axes = tuple(axis for axis in sorted(axes) if x.shape[axis] != 1)
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    return Reduced(shape, x.dtype, x, axes, combiner) if axes else x


def stored(x: Tensor) -> Tensor:
    return x if isinstance(x, Input | Stored) else Stored(x.shape, x.dtype, x)
