"""Decides which tensors of a `Generic` are kept in memory, and so what its stages are."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from slicewright.schedules.cpu.generic.trace import TRANSPARENT, Box, Location, TooManyBoxes, trace
from slicewright.schedules.operators import tensors
from slicewright.schedules.operators.expand import expand_generic
from slicewright.schedules.operators.tensors import Tensor, sources_of
from slicewright.schedules.sizes import magnitude, typical
from slicewright.schedules.workloads import Generic, Shape, TensorType, View

_BOXES = 48  # for one tensor, besides those that its concatenations need anyway
_DEPTH = 40  # of operators fused into one expression, which bounds recursion and code size
_ALIGNMENT = 64


class Plan:
    """`stages` lists the boxes of each stage; `temporary` is the bytes that they pass to one another."""

    def __init__(self, generic: Generic, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        self.stages: list[list[Box]] = []
        self.temporary = 0
        self._places: dict[Tensor, Location] = {}
        self._saved: dict[Tensor, Location] = {}
        results = expand_generic(generic)
        self._prepare(_ordered(results), inputs)
        places = [Location(operand, view) for operand, view in enumerate(outputs, len(inputs))]
        writes = list(zip(results, places, strict=True))
        self._saved = dict([writes.pop(0)] if self._is_saved(results) else [])
        self.stages.append([box for result, place in writes for box in self._write(result, place)])

    def _is_saved(self, results: Sequence[Tensor]) -> bool:
        """Whether the first of two results is all reduced for the second, which can store it as it goes."""
        reductions = self._reductions(results[1]) if len(results) == 2 else ()
        rows = (reduction.source for reduction in reductions if reduction.source.shape == results[0].shape)
        return any(results[0] in self._reach(row) for row in rows)

    def _prepare(self, graph: list[Tensor], inputs: Sequence[View]) -> None:
        """Allocate what must be in memory, and what would be computed too often if it were not."""
        gathered = {tensor.source for tensor in graph if isinstance(tensor, tensors.Taken)}
        rereads = Counter(
            t.source
            for t in graph
            if isinstance(t, tensors.Strided) and typical(2 * t.size - t.source.size) > 0
        )
        depths: dict[Tensor, int] = {}
        for tensor in graph:
            depths[tensor] = 1 + max(
                (depths[s] for s in sources_of(tensor) if s not in self._places), default=0
            )
            if isinstance(tensor, tensors.Input):
                self._places[tensor] = Location(tensor.number, inputs[tensor.number])
            source = self._places.get(tensor.source) if isinstance(tensor, tensors.Reshaped) else None
            if source and (place := _reshape(source, tensor.shape)):
                self._places[tensor] = place
            shifted = rereads[tensor] > 1 and isinstance(tensor, tensors.Map)
            if tensor in gathered or shifted or isinstance(tensor, tensors.Stored) or depths[tensor] > _DEPTH:
                self._store(tensor)

    def _store(self, tensor: Tensor, order: Shape | None = None) -> None:
        if tensor not in self._places:
            place = self._allocate(tensor, order or self._order(tensor))
            self.stages.append(self._write(tensor, place))
            self._places[tensor] = place

    def _allocate(self, tensor: Tensor, order: Shape) -> Location:
        kind = TensorType(tensor.shape, tensor.dtype)
        place = Location(None, View.dense(kind, order), self.temporary // np.dtype(tensor.dtype).itemsize)
        self.temporary += -(-kind.nbytes // _ALIGNMENT) * _ALIGNMENT
        return place

    def _order(self, tensor: Tensor) -> Shape:
        """Lay a temporary out like the largest tensor of its rank that it is made from."""
        views = [
            self._places[t].view for t in self._reach(tensor) if t in self._places and t.rank == tensor.rank
        ]
        if not views:
            return tuple(range(tensor.rank))
        strides = max(views, key=lambda view: typical(math.prod(view.shape))).strides
        return tuple(sorted(range(tensor.rank), key=lambda axis: magnitude(strides[axis]), reverse=True))

    def _reach(self, tensor: Tensor) -> list[Tensor]:
        return _ordered([tensor], frozenset(self._places))

    def _write(self, tensor: Tensor, place: Location) -> list[Box]:
        whole = tensor
        if isinstance(tensor, tensors.Reshaped) and any(self._reductions(tensor)):
            tensor = tensor.source  # the reshape moves to the store, so that the reduction can fuse
        place = _reshape(place, tensor.shape) or place
        reduction = self._fuse_reductions(tensor)
        shape, axes = (reduction.source.shape, reduction.axes) if reduction else (tensor.shape, ())
        joined = sum(len(t.sources) for t in self._reach(tensor) if isinstance(t, tensors.Joined))
        try:
            return trace(tensor, place, shape, axes, self._places, self._saved, _BOXES + joined)
        except TooManyBoxes:
            return self._write_in_steps(whole, tensor, place)

    def _write_in_steps(self, whole: Tensor, tensor: Tensor, place: Location) -> list[Box]:
        """Store the first tensor on the way that cuts boxes. In row-major order, any reshape is free."""
        kinds = tensors.Joined | tensors.Reshaped
        cutting = [t for t in self._reach(tensor) if isinstance(t, kinds) and t not in self._places]
        cutting = [t for t in cutting if not isinstance(t, tensors.Reshaped) or _regroups(t)]
        if cutting and isinstance(first := cutting[0], tensors.Reshaped):
            self._places[first] = self._row_major(first.source, first.shape)
        elif cutting and cutting[0] is not tensor:
            self._store(cutting[0])
        else:
            copy = tensors.Stored(place.view.shape, tensor.dtype, tensor)
            self._places[copy] = self._row_major(tensor, copy.shape)
            return self._write(copy, place)
        return self._write(whole, place)

    def _row_major(self, tensor: Tensor, shape: Shape) -> Location:
        place = self._allocate(tensor, tuple(range(tensor.rank)))
        self.stages.append(self._write(tensor, place))
        return replace(place, view=View.dense(TensorType(shape, tensor.dtype)))

    def _reductions(self, tensor: Tensor) -> Iterator[tensors.Reduced]:
        return (t for t in self._reach(tensor) if isinstance(t, tensors.Reduced) and t not in self._places)

    def _fuse_reductions(self, tensor: Tensor) -> tensors.Reduced | None:
        """Store every reduction but those, of one shape and axes, that run inside the loops of `tensor`."""
        reductions = list(self._reductions(tensor))
        if not reductions:
            return None
        last = reductions[-1]
        fits = tensor.shape in (last.shape, last.source.shape)
        apart: list[Tensor] = [
            r for r in reductions if not fits or (r.source.shape, r.axes) != (last.source.shape, last.axes)
        ]
        for other in self._reach(tensor):
            if not isinstance(other, TRANSPARENT) and other not in self._places:
                apart += [source for source in sources_of(other) if any(self._reductions(source))]
        if not apart:
            return last
        self._store(apart[0])
        return self._fuse_reductions(tensor)


def _ordered(roots: Sequence[Tensor], leaves: frozenset[Tensor] = frozenset()) -> list[Tensor]:
    """Each tensor after its sources, without looking behind `leaves`."""
    done: dict[Tensor, None] = {}
    stack = list(roots)
    while stack:
        sources = () if stack[-1] in leaves else sources_of(stack[-1])
        if waiting := [source for source in sources if source not in done]:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)


def _regroups(tensor: tensors.Reshaped) -> bool:
    return [n for n in tensor.shape if n != 1] != [n for n in tensor.source.shape if n != 1]


def _reshape(place: Location, shape: Shape) -> Location | None:
    view = place.view.reshaped(shape)
    return replace(place, view=view) if view else None
