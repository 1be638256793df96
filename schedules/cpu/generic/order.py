"""Turns a box's loops into few long ones, and shares their steps among tasks."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from slicewright.schedules.cpu.generic.affine import Affine, Loop
from slicewright.schedules.cpu.generic.trace import Apply, Box, Counter, Fold, Load, Save, terms_of
from slicewright.schedules.cpu.loops import Index, Nest, divide, minimum
from slicewright.schedules.sizes import Size, greatest, indicator, least, magnitude, typical

# A task's work, in elements loaded or stored. The least is worth waking a thread for; the most takes 0.1 ms.
_LEAST_WORK = 24 << 10
_MOST_WORK = 384 << 10
_WIDEST_VECTOR = 16


@dataclass(frozen=True)
class Axis:
    """A loop that takes `block` steps at once, and drives one loop of each box in its nest.

    The last block moves back to end with the axis, so there is no code for a partial one.
    """

    loops: tuple[Loop, ...]
    extent: int
    block: int = 1

    @property
    def count(self) -> int:
        return -(-self.extent // self.block)

    @property
    def usual(self) -> int:
        """The extent to schedule for. An open one may always fill a vector."""
        return max(typical(self.extent), _WIDEST_VECTOR) if isinstance(self.extent, Size) else self.extent

    @property
    def fits(self) -> int:
        """1 for the requests for which there is room to move the last block back, and otherwise 0."""
        return 1 if self.extent % self.block == 0 else indicator(self.extent >= self.block)

    def step(self, address: Affine) -> int:
        return sum(address.step(loop) for loop in self.loops)

    def start(self, iteration: Index) -> Index:
        first = iteration * self.block
        return minimum(first, self.extent - self.block) if self.extent % self.block != 0 else first


Position = Mapping[Axis, Index]


def power_of_two(limit: int) -> int:
    """The largest that is at most `limit`."""
    return 1 << limit.bit_length() - 1


def merge_loops(box: Box, loops: Iterable[Loop], guide: Affine) -> list[Axis]:
    """`loops` in the order of `guide`'s steps, outermost first, joined where every address allows."""
    return merge_axes([box], [Axis((loop,), loop.extent) for loop in innermost_first(loops, guide)])


def innermost_first(loops: Iterable[Loop], guide: Affine) -> list[Loop]:
    return sorted(loops, key=lambda loop: magnitude(guide.step(loop)))


def merge_axes(boxes: Sequence[Box], outwards: Iterable[Axis]) -> list[Axis]:
    """Outermost first, joined where every address of every box allows."""
    reads = (t.address for t in terms_of(box.value for box in boxes) if isinstance(t, Load | Counter | Save))
    addresses = [*(box.address for box in boxes), *reads]
    axes: list[Axis] = []
    for axis in outwards:
        if axes and all(axis.step(a) == axes[-1].step(a) * axes[-1].extent for a in addresses):
            axes[-1] = Axis(axes[-1].loops, axes[-1].extent * axis.extent)
        else:
            axes.append(axis)
    return axes[::-1]


def element_cost(boxes: Sequence[Box]) -> int:
    terms = terms_of(box.value for box in boxes)
    arithmetic = sum(term.cost for term in terms if isinstance(term, Apply))
    return len(boxes) + arithmetic // 2 + sum(isinstance(term, Load | Fold) for term in terms)


def task_work(total: int, threads: int) -> float:
    """The work for one task of a stage, such that the threads get equally many."""
    return total / _task_count(total, threads)


def _task_count(work: int, threads: int) -> int:
    rounds = -(-work // (_MOST_WORK * threads))
    return greatest(least(rounds * threads, work // _LEAST_WORK), 1)


@dataclass(frozen=True)
class Sharing:
    """A task has one iteration of each axis before `level`, `chunk` of that axis, and all of the others."""

    axes: tuple[Axis, ...]
    level: int
    chunk: int

    @staticmethod
    def among(axes: Sequence[Axis], wanted: int) -> "Sharing":
        """About `wanted` tasks of nearly equal size."""
        outer = 1
        for level, axis in enumerate(axes):
            pieces = math.ceil(wanted / outer)
            even = axis.count % pieces == 0 or axis.count >= 4 * pieces
            if even or level == len(axes) - 1:
                return Sharing(tuple(axes), level, math.ceil(axis.count / pieces))
            outer *= axis.count
        return Sharing((), 0, 1)

    @staticmethod
    def for_requests(axes: Sequence[Axis], work: int, threads: int) -> "Sharing":
        """The level is the one that suits a typical request, and the chunk follows each request."""
        wanted, outer = _task_count(work, threads), 1
        for level, axis in enumerate(axes):
            pieces = -(-max(typical(wanted), threads) // max(typical(outer), 1))
            if axis.count % pieces == 0 or typical(axis.count) >= 4 * pieces or level == len(axes) - 1:
                return Sharing(tuple(axes), level, -(-axis.count // -(-wanted // outer)))
            outer *= axis.count
        return Sharing((), 0, 1)

    @property
    def _pieces(self) -> int:
        return -(-self.axes[self.level].count // self.chunk) if self.axes else 1

    @property
    def tasks(self) -> int:
        return math.prod(axis.count for axis in self.axes[: self.level]) * self._pieces

    @contextmanager
    def loops(self, nest: Nest, task: Index) -> Iterator[Position]:
        position: dict[Axis, Index] = {}
        task, piece = divide(task, self._pieces)
        for axis in reversed(self.axes[: self.level]):
            task, iteration = divide(task, axis.count)
            position[axis] = nest.let(axis.start(iteration))
        first, count = piece * self.chunk, self.chunk
        if self.axes and self.axes[self.level].count % self.chunk != 0:
            count = minimum(count, self.axes[self.level].count - first)
        with ExitStack() as stack:
            for number, axis in enumerate(self.axes[self.level :]):
                iteration = stack.enter_context(nest.loop(axis.count if number else count))
                position[axis] = nest.let(axis.start(iteration if number else iteration + first))
            yield position
