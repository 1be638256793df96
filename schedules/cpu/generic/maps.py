"""The schedule for boxes without reductions: vectors along the output, tiles where an input crosses it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from slicewright.schedules.cpu.generic.affine import Affine, Loop
from slicewright.schedules.cpu.generic.evaluate import Evaluator, from_storage, locate, to_storage
from slicewright.schedules.cpu.generic.memory import (
    Memory,
    bind,
    is_near,
    load_transposed,
    store_interleaved,
    store_stepping,
)
from slicewright.schedules.cpu.generic.order import (
    Axis,
    Position,
    element_cost,
    innermost_first,
    merge_axes,
    power_of_two,
)
from slicewright.schedules.cpu.generic.trace import Box, Load, Term, terms_of
from slicewright.schedules.cpu.loops import Nest
from slicewright.schedules.operators.functions import Value, spread
from slicewright.schedules.sizes import Size, typical

_INTERLEAVED = 8  # the most vectors that are woven into one run of stores
_TILE_COST = 128  # bounds a tile's code


def map_nests(boxes: Sequence[Box], lanes: int) -> list["MapNest"]:
    """Boxes that fill each other's gaps, as the halves of a channel shuffle do, share a nest."""
    alike: defaultdict[object, list[tuple[Box, list[Loop]]]] = defaultdict(list)
    for number, box in enumerate(boxes):
        loops = innermost_first(box.loops, box.address)
        pattern = tuple((loop.extent, box.address.step(loop)) for loop in loops)
        has_gaps = pattern and pattern[0][1] in tuple(range(2, _INTERLEAVED + 1))
        alike[(box.place, pattern) if has_gaps else number].append((box, loops))
    nests = []
    for group in alike.values():
        members = [box for box, _ in group]
        columns = zip(*(loops for _, loops in group), strict=True)
        axes = merge_axes(members, [Axis(column, column[0].extent) for column in columns])
        nests.append(MapNest(members, axes or [Axis((), 1)], lanes))
    return nests


class MapNest:
    """Each iteration computes vectors along one axis, for `block` unrolled steps along another."""

    scratch = 0

    def __init__(self, boxes: list[Box], axes: list[Axis], lanes: int) -> None:
        self._boxes, self._given_axes = boxes, axes
        self._loads = [term for term in terms_of(box.value for box in boxes) if isinstance(term, Load)]
        self.work = element_cost(boxes) * math.prod(axis.extent for axis in axes)
        *outer, vector = axes
        unrolled = Axis((), 1)
        if outer and self._is_too_short(vector, outer[-1], lanes):
            unrolled, vector = replace(vector, block=vector.extent), outer.pop()
        self._vector = replace(vector, block=power_of_two(min(lanes, vector.usual)))
        self._tiled: list[Load] = []
        if unrolled.extent == 1 and (across := self._crossing_axis(outer)):
            outer.remove(across)
            most = min(lanes, across.usual, max(_TILE_COST // element_cost(boxes), 2))
            unrolled = replace(across, block=power_of_two(most))
            self._tiled = [load for load in self._far_loads() if across.step(load.address) == 1]
        self._unrolled = unrolled
        # With the shorter side of the tiles innermost, both operands are swept once.
        self.axes = [*outer, *sorted([unrolled, self._vector], key=lambda axis: -axis.usual)]
        if not self._tiled:
            self.axes = [*outer, unrolled, self._vector]

    @property
    def fits(self) -> int:
        return self._vector.fits * self._unrolled.fits

    def without_vectors(self) -> "MapNest":
        return MapNest(self._boxes, self._given_axes, 1)

    def _is_too_short(self, inner: Axis, outer: Axis, lanes: int) -> bool:
        """Whether to take vectors along `outer` and weave them together."""
        address = self._boxes[0].address
        dense = inner.step(address) == 1 and outer.step(address) == inner.extent
        if not dense or inner.usual > _INTERLEAVED or inner.extent >= min(lanes + 1, outer.usual):
            return False
        inner_suits = all(inner.step(load.address) in (0, 1) for load in self._loads)
        outer_suits = all(is_near(outer.step(load.address), lanes) for load in self._loads)
        return outer_suits and (inner.extent < 4 or not inner_suits)

    def _far_loads(self) -> list[Load]:
        vector = self._vector
        direct = [load for load in self._loads if not load.arguments and vector.block > 1]
        return [load for load in direct if not is_near(vector.step(load.address), vector.block)]

    def _crossing_axis(self, outer: list[Axis]) -> Axis | None:
        """The axis along which an input is contiguous, if it is scattered along the vector."""
        return next((a for load in self._far_loads() for a in outer if a.step(load.address) == 1), None)

    def emit(self, nest: Nest, memory: Memory, position: Position) -> None:
        vector, unrolled = self._vector, self._unrolled
        tiles = {load: self._load_tile(nest, memory, load, position) for load in self._tiled}
        results: dict[int, Value] = {}
        first = self._boxes[0]
        for step in range(unrolled.block):
            known: dict[Term, Value] = {
                load: from_storage(tile[step], load.dtype) for load, tile in tiles.items()
            }
            moved = {**position, unrolled: position[unrolled] + step}
            evaluate = Evaluator(nest, memory, moved, vector, known)
            for box in self._boxes:
                value = to_storage(spread(evaluate(box.value), vector.block), box.value.dtype)
                results[box.address.offset + step * unrolled.step(box.address)] = bind(nest, value)
        buffer = memory.buffer(first.place.operand, first.value.dtype)
        base = nest.let(locate(Affine(0, first.address.steps), position))
        gap = vector.step(first.address)
        while results:
            offset = min(results, key=typical)
            run = [] if isinstance(gap, Size) or gap > len(results) else [offset + i for i in range(gap)]
            if len(run) > 1 and vector.block > 1 and all(neighbour in results for neighbour in run):
                store_interleaved(nest, buffer, base + offset, [results.pop(neighbour) for neighbour in run])
            else:
                store_stepping(nest, buffer, base + offset, gap, results.pop(offset))

    def _load_tile(self, nest: Nest, memory: Memory, load: Load, position: Position) -> list[Value]:
        buffer, offset = memory.buffer(load.operand, load.dtype), nest.let(locate(load.address, position))
        step = self._vector.step(load.address)
        return load_transposed(nest, buffer, offset, step, self._vector.block, self._unrolled.block)
