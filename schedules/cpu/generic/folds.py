"""The schedule for a box with reductions: one pass over a row for each, then one that stores."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import reduce

from tvm import tirx

from slicewright.schedules.cpu.generic.affine import Affine
from slicewright.schedules.cpu.generic.evaluate import Evaluator, across_lanes, locate, to_storage
from slicewright.schedules.cpu.generic.memory import Memory, bind, store_stepping
from slicewright.schedules.cpu.generic.order import Axis, Position, element_cost, merge_loops, power_of_two
from slicewright.schedules.cpu.generic.trace import Apply, Box, Counter, Fold, Load, Save, Term, terms_of
from slicewright.schedules.cpu.loops import Index, Nest, minimum
from slicewright.schedules.elementwise import combiner
from slicewright.schedules.operators.functions import Value, like, spread
from slicewright.schedules.operators.tensors import neutral
from slicewright.schedules.sizes import magnitude, typical
from slicewright.targets.micro_kernels import element_bytes

_CHAINS = 4  # of accumulators, to hide the latency of an addition
_RUN = 64  # the iterations summed before they join a total, which keeps rounding errors from piling up
_KEPT_ELEMENTS = 8 << 10  # a row up to this size is kept for later passes, not computed again


class FoldNest:
    """Vectors run `along` the row if the input is contiguous there, and otherwise across several rows."""

    def __init__(self, box: Box, lanes: int) -> None:
        self.box = box
        self.work = element_cost([box]) * math.prod(loop.extent for loop in box.loops)
        self._terms = terms_of([box.value])
        addresses = [term.address for term in self._terms if isinstance(term, Load)] or [box.address]
        guide = max(
            addresses, key=lambda address: magnitude(math.prod(loop.extent for loop in address.steps))
        )
        self.axes = merge_loops(box, [loop for loop in box.loops if loop not in box.folded], guide)
        self.row = merge_loops(box, [loop for loop in box.loops if loop in box.folded], guide)
        self.along = not self.axes or _speed(self.row[-1], guide, lanes) >= _speed(
            self.axes[-1], guide, lanes
        )
        side = self.row if self.along else self.axes
        self.vector = side[-1] = replace(side[-1], block=power_of_two(min(lanes, side[-1].usual)))
        self._varying = self._varying_terms()
        self.slot = math.prod(axis.extent for axis in self.row) * (1 if self.along else self.vector.block)
        self.kept = self._worth_keeping() if typical(self.slot) <= _KEPT_ELEMENTS else []
        self.scratch = element_bytes("float32") * self.slot * len(self.kept)

    @property
    def fits(self) -> int:
        return self.vector.fits

    def without_vectors(self) -> "FoldNest":
        return FoldNest(self.box, 1)

    def _varying_terms(self) -> set[Term]:
        """Those that change along the row."""
        varying: set[Term] = set()
        for term in self._terms:
            steps = term.address.steps if isinstance(term, Load | Counter | Save) else ()
            moves = not self.box.folded.isdisjoint(steps)
            if moves or (not isinstance(term, Fold) and varying.intersection(term.arguments)):
                varying.add(term)
        return varying

    def _worth_keeping(self) -> list[Term]:
        """The results of arithmetic in one pass that a later pass starts from."""
        done: set[Term] = set()
        kept: list[Term] = []
        for root in [*(term.arguments[0] for term in self._terms if isinstance(term, Fold)), self.box.value]:
            fresh = [term for term in terms_of([root]) if term in self._varying and term not in done]
            needed = [root, *(argument for term in fresh for argument in term.arguments)]
            kept += [t for t in needed if t in done and isinstance(t, Apply | Save) and t.dtype == "float32"]
            done.update(fresh)
        return list(dict.fromkeys(kept))

    def emit(self, nest: Nest, memory: Memory, position: Position) -> None:
        fixed = Evaluator(nest, memory, position, self.vector, {})
        row = _Row(self, nest, memory, fixed, saved=set())
        for term in self._terms:
            if isinstance(term, Fold):
                total = row.fold(term, self.row, position)
                combine = combiner(fixed.functions, term.combiner)
                fixed.known[term] = across_lanes(nest, total, combine) if self.along else total
                row.saved.update(set(self.kept).intersection(terms_of([term])))
            elif term not in self._varying:
                fixed(term)
        row.store(position)


def _speed(axis: Axis, guide: Affine, lanes: int) -> float:
    """Roughly the elements that one load brings, with vectors along `axis`."""
    width = power_of_two(min(lanes, axis.usual))
    return max(width / max(abs(typical(axis.step(guide))), 1), 1 + width / 64)


@dataclass
class _Row:
    """Writes the passes over one row. `fixed` knows the terms that are the same all along it."""

    schedule: FoldNest
    nest: Nest
    memory: Memory
    fixed: Evaluator
    saved: set[Term]

    def _evaluate(self, term: Term, position: Position) -> Value:
        schedule, lanes = self.schedule, self.schedule.vector.block
        offset: Index = 0
        for axis in schedule.row:
            offset = offset * axis.extent + position[axis]
        offset *= 1 if schedule.along else lanes
        slots = {kept: offset + number * schedule.slot for number, kept in enumerate(schedule.kept)}
        evaluate = Evaluator(self.nest, self.memory, position, schedule.vector, self.fixed.known)
        for kept in filter(self.saved.__contains__, slots):
            evaluate.known[kept] = self.nest.let(self.nest.load(self.memory.scratch, slots[kept], lanes))
        value = spread(evaluate(term), lanes)
        for kept, slot in slots.items():
            if kept in evaluate.known and kept not in self.saved:
                self.nest.store(self.memory.scratch, slot, spread(evaluate.known[kept], lanes))
        return value

    def fold(self, term: Fold, axes: Sequence[Axis], position: Position) -> Value:
        """A vector of partial results over `axes`."""
        nest, combine, (axis, *inner) = self.nest, combiner(self.fixed.functions, term.combiner), axes
        empty = spread(tirx.const(neutral(term.combiner, term.dtype), term.dtype), self.schedule.vector.block)

        def element(at: Index) -> Value:
            moved = {**position, axis: at}
            return self.fold(term, inner, moved) if inner else self._evaluate(term.arguments[0], moved)

        whole, rest = divmod(axis.extent, axis.block)
        chains = 1 if inner else min(_CHAINS, axis.usual // axis.block)
        rounds, left = divmod(whole, chains)
        total = nest.register(empty)
        with nest.loop(-(-rounds // _RUN)) as run:
            partials = [nest.register(empty) for _ in range(chains)]
            with nest.loop(minimum(_RUN, rounds - run * _RUN)) as step:
                for chain, partial in enumerate(partials):
                    value = element(((run * _RUN + step) * chains + chain) * axis.block)
                    partial.set(combine(partial.get(), value))
            both = reduce(lambda a, b: bind(nest, combine(a, b)), [partial.get() for partial in partials])
            total.set(combine(total.get(), both))
        if left != 0:
            with nest.loop(left) as step:
                value = element((whole - left + step) * axis.block)
                total.set(combine(total.get(), value))
        if rest != 0:
            with nest.when(rest > 0):
                lane = tirx.Ramp(tirx.const(0, "int32"), tirx.const(1, "int32"), axis.block)
                done = lane < like(lane, axis.block - rest)
                value = tirx.Select(done, empty, element(axis.extent - axis.block))
                total.set(combine(total.get(), bind(nest, value)))
        return total.get()

    def store(self, position: Position) -> None:
        box, vector = self.schedule.box, self.schedule.vector
        buffer = self.memory.buffer(box.place.operand, box.value.dtype)
        with ExitStack() as stack:
            if box.folded.isdisjoint(box.address.steps):
                value = spread(self.fixed(box.value), 1 if self.schedule.along else vector.block)
            else:
                for axis in self.schedule.row:
                    iteration = stack.enter_context(self.nest.loop(axis.count))
                    position = {**position, axis: self.nest.let(axis.start(iteration))}
                value = self._evaluate(box.value, position)
            offset, step = locate(box.address, position), vector.step(box.address)
            store_stepping(self.nest, buffer, offset, step, to_storage(value, box.value.dtype))
