"""Any other operator: one thread for each element, or a team for each row of a reduction.

Reductions over the same axes share one launch with what is computed from them, so a softmax or a layer
normalisation is one kernel. Any other reduction is computed first, into a temporary. So is one whose
rows are too few to fill the device, in two launches.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from tvm import tirx

from slicewright.schedules.elementwise import combiner
from slicewright.schedules.gpu.access import laid_out, memory_order
from slicewright.schedules.gpu.block import Block, Index, Value, both, pick
from slicewright.schedules.gpu.elements import BufferView, Elements
from slicewright.schedules.gpu.kernel import Stage, UnsupportedError, ceil_div
from slicewright.schedules.gpu.spanning import in_parts, parts_of
from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.gpu.teams import Team, Teams
from slicewright.schedules.operators.expand import expand_generic
from slicewright.schedules.operators.functions import LibraryFunctions
from slicewright.schedules.operators.tensors import (
    Map,
    Reduced,
    Reshaped,
    Stored,
    Tensor,
    neutral,
    sources_of,
)
from slicewright.schedules.sizes import typical
from slicewright.schedules.workloads import Generic, Shape, TensorType, View


@dataclass(frozen=True)
class _Launch:
    core: Tensor  # what is computed; the place may have another shape with the same elements
    place: BufferView
    reductions: tuple[Reduced, ...]  # of one shape and axes, each after those that it needs
    kept: dict[Tensor, BufferView]


def _row_reductions(core: Tensor, spans: Callable[[Reduced], bool]) -> dict[Tensor, None]:
    """Like reductions that `core` reads at its own row only, and the tensors between, sources first."""
    found: dict[Tensor, None] = {}
    seen: set[Tensor] = set()
    rows: list[tuple[Shape, Shape]] = []

    def visit(tensor: Tensor) -> None:
        if tensor in seen or not isinstance(tensor, Map | Stored | Reduced):
            return
        seen.add(tensor)
        if isinstance(tensor, Reduced):
            own = tensor.source.shape, tensor.shape
            if core.shape not in own or rows not in ([], [own]) or spans(tensor):
                return
            rows[:] = [own]
        for source in sources_of(tensor):
            visit(source)
        if isinstance(tensor, Reduced) or any(source in found for source in sources_of(tensor)):
            found[tensor] = None

    visit(core)
    return found


def _order(shape: Shape, views: Sequence[View]) -> list[int]:
    """Of the axes in memory, going by the first of `views` that has this shape."""
    return memory_order(next((view for view in views if view.shape == shape), View.dense(TensorType(shape))))


class _Plan:
    def __init__(
        self, generic: Generic, inputs: Sequence[View], outputs: Sequence[View], spec: GpuSpec
    ) -> None:
        self._inputs, self._spec = inputs, spec
        self._final: set[Tensor] = set()  # of the reductions that are cut already
        self.launches: list[_Launch] = []
        self.kept: dict[Tensor, BufferView] = {}
        self._first_temporary = len(generic.inputs) + len(outputs)
        for number, (tensor, view) in enumerate(zip(expand_generic(generic), outputs, strict=True)):
            self._add(tensor, (len(generic.inputs) + number, view))

    def _add(self, target: Tensor, place: BufferView) -> None:
        core = target
        while isinstance(core, Stored) or (isinstance(core, Reshaped) and self._reduces(core.source)):
            core = core.source
        if isinstance(core, Reduced) and self._spans(core):
            return self._add(self._cut(core), place)
        in_row = _row_reductions(core, self._spans)
        needed: dict[Tensor, BufferView] = {}
        pending, seen = [(core, True)], set()
        while pending:
            tensor, same_row = entry = pending.pop()
            if entry in seen:
                continue
            seen.add(entry)
            same_row = same_row and tensor in in_row
            if isinstance(tensor, Reduced | Stored) and not same_row:
                needed[tensor] = self._keep(tensor)
            else:
                pending += [(source, same_row) for source in sources_of(tensor)]
        reductions = tuple(tensor for tensor in in_row if isinstance(tensor, Reduced))
        self.launches.append(_Launch(core, place, reductions, needed))

    def _reduces(self, tensor: Tensor) -> bool:
        return bool(_row_reductions(tensor, self._spans))

    def _parts(self, reduction: Reduced) -> int:
        return parts_of(reduction, _order(reduction.source.shape, self._inputs), self._spec)

    def _spans(self, reduction: Reduced) -> bool:
        return reduction not in self._final and self._parts(reduction) > 1

    def _cut(self, reduction: Reduced) -> Tensor:
        result = tensor = in_parts(
            reduction, _order(reduction.source.shape, self._inputs), self._parts(reduction)
        )
        while not isinstance(tensor, Reduced):
            (tensor,) = sources_of(tensor)
        self._final.update((tensor, tensor.source))
        return result

    def _keep(self, tensor: Tensor) -> BufferView:
        if tensor not in self.kept:
            view = View.dense(TensorType(tensor.shape, tensor.dtype))
            self.kept[tensor] = self._first_temporary + len(self.kept), view
            self._add(tensor, self.kept[tensor])
        return self.kept[tensor]


@dataclass(frozen=True)
class GenericKernel:
    generic: Generic
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    spec: GpuSpec

    @cached_property
    def _plan(self) -> _Plan:
        return _Plan(self.generic, self.inputs, self.outputs, self.spec)

    @property
    def temporaries(self) -> tuple[int, ...]:
        return tuple(TensorType(tensor.shape, tensor.dtype).nbytes for tensor in self._plan.kept)

    def stages(self) -> list[Stage]:
        return [self._stage(launch) for launch in self._plan.launches]

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return laid_out(constant, self.inputs[operand])

    def _stage(self, launch: _Launch) -> Stage:
        if not launch.reductions:
            threads = min(256, self.spec.block_threads)
            return Stage("map", ceil_div(launch.core.size, threads), threads, partial(self._map, launch))
        first = launch.reductions[0]
        shape = first.source.shape
        if typical(first.source.size) >= 1 << 31:
            raise UnsupportedError("a reduction over 2^31 terms or more")
        order = _order(shape, (*self.inputs, launch.place[1]))
        extent = math.prod(shape[axis] for axis in first.axes)
        teams = Teams.choose(first.size, extent, order[-1] in first.axes, self.spec)
        return Stage("reduce", teams.blocks, teams.threads, partial(self._reduce, launch, teams, order))

    def _map(self, launch: _Launch, block: Block) -> None:
        elements, view = Elements(block, self.inputs, launch.kept), launch.place[1]
        with block.item(launch.core.size) as item:
            index = _placed(block, item, view.shape, memory_order(view), [0] * len(view.shape))
            elements.store(launch.place, index, elements.at(launch.core, index))

    def _reduce(self, launch: _Launch, teams: Teams, order: list[int], block: Block) -> None:
        elements, team = Elements(block, self.inputs, launch.kept), Team(block, teams)
        core, shape = launch.core, launch.reductions[0].source.shape
        along = [axis for axis in order if axis in launch.reductions[0].axes]
        row = _placed(
            block, team.item, shape, [axis for axis in order if axis not in along], [0] * len(shape)
        )

        held = [(_placed(block, term, shape, along, row), exists) for term, exists in team.few_terms()]

        def read(reduction: Reduced, term: Index) -> list[Value]:
            with elements.scope():
                return [elements.at(reduction.source, _placed(block, term, shape, along, row))]

        for reduction in launch.reductions:
            start = tirx.const(neutral(reduction.combiner, reduction.dtype), reduction.dtype)
            to_all = core.shape == shape or reduction is not launch.reductions[-1]
            combine = partial(_combine, reduction)
            if held:
                totals = [start]
                for value in [pick(exists, elements.at(reduction.source, at), start) for at, exists in held]:
                    totals = [block.hidden(*combine(totals, [block.hidden(value)]))]
                (total,) = team.gather(totals, combine, to_all)
            else:
                (total,) = team.reduce([start], partial(read, reduction), combine, to_all)
            elements.remember(reduction, row, total)

        def store(index: list[Index], value: Value) -> None:
            elements.store(launch.place, elements.reshaped(index, core.shape, launch.place[1].shape), value)

        if core.shape != shape:
            with block.when(team.leads):
                store(row, elements.at(core, row))
        elif held:
            values = [elements.at(core, at) for at, _ in held]  # all loads come before the first store
            for (at, exists), value in zip(held, values, strict=True):
                with block.when(both(team.exists, exists)):
                    store(at, value)
        else:
            with block.when(team.exists), team.terms() as term:
                at = _placed(block, term, shape, along, row)
                store(at, elements.at(core, at))


def _combine(reduction: Reduced, totals: list[Value], values: list[Value]) -> list[Value]:
    return [combiner(LibraryFunctions(), reduction.combiner)(totals[0], values[0])]


def _placed(block: Block, flat: Index, shape: Shape, axes: Sequence[int], index: list[Index]) -> list[Index]:
    """`index` with the coordinates of `flat` along `axes`, outermost first."""
    coordinates = dict(zip(axes, block.unravel(flat, [shape[axis] for axis in axes]), strict=True))
    return [coordinates.get(axis, at) for axis, at in enumerate(index)]
