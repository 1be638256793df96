"""Shares a reduction with few rows, but long ones, between blocks."""

import math

from slicewright.schedules.gpu.kernel import ceil_div
from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.gpu.teams import Teams
from slicewright.schedules.operators.tensors import Fill, Joined, Reduced, Tensor, neutral, reshape, transpose
from slicewright.schedules.sizes import typical

_LONGEST_RUN = 64  # terms for one thread; they take about as long as a second launch
_SHORTEST_RUN = 8


def parts_of(reduction: Reduced, order: list[int], spec: GpuSpec) -> int:
    """How many parts each row is cut into. `order` has the source's axes as they lie, outermost first."""
    extent = math.prod(reduction.source.shape[axis] for axis in reduction.axes)
    teams = typical(Teams.choose(reduction.size, extent, order[-1] in reduction.axes, spec))
    run, room = teams.extent // teams.size, 4 * spec.multiprocessors // max(teams.blocks, 1)
    return min(run // _SHORTEST_RUN, room) if run >= _LONGEST_RUN and room >= 8 else 1


def in_parts(reduction: Reduced, order: list[int], parts: int) -> Tensor:
    """The same values, as a reduction of the parts' results. The order is fixed, so runs repeat exactly."""
    source, dtype, combiner = reduction.source, reduction.dtype, reduction.combiner
    last = max(map(order.index, reduction.axes))
    along = [axis for axis in order if axis in reduction.axes]
    groups = [axis for axis in order[:last] if axis not in along], along, order[last + 1 :]
    outer, extent, inner = (math.prod(source.shape[axis] for axis in group) for group in groups)
    moved, length = [axis for group in groups for axis in group], ceil_div(extent, parts)
    rows = reshape(transpose(source, moved), (outer, extent, inner))
    if (rest := parts * length - extent) != 0:
        padding = Fill((outer, rest, inner), dtype, neutral(combiner, dtype))
        rows = Joined((outer, parts * length, inner), dtype, (rows, padding), 1)
    each = Reduced(
        (outer, parts, 1, inner), dtype, reshape(rows, (outer, parts, length, inner)), (2,), combiner
    )
    whole = Reduced((outer, 1, 1, inner), dtype, each, (1,), combiner)
    kept = [axis for axis in moved if reduction.shape[axis] != 1]
    if kept == sorted(kept):
        return reshape(whole, reduction.shape)
    shuffled = reshape(whole, [reduction.shape[axis] for axis in moved])
    return transpose(shuffled, [moved.index(axis) for axis in range(source.rank)])
