"""Finds how long a program's buffers live, and places them in one arena, so that a run allocates nothing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

from slicewright.pipeline.ir.program import Buffer, BufferView, Operand, Program
from slicewright.schedules.sizes import greatest, typical


@dataclass(frozen=True)
class Block:
    size: int
    first: int  # the first and the last step that need it
    last: int


@dataclass(frozen=True)
class Arena:
    offsets: dict[Buffer, int]
    size: int

    def offset(self, tensor: BufferView) -> int:
        return self.offsets[tensor.buffer] + tensor.offset

    def then(self, other: "Arena") -> "Arena":
        """Both, one after the other."""
        later = {buffer: self.size + offset for buffer, offset in other.offsets.items()}
        return Arena(self.offsets | later, self.size + other.size)


def lifetimes(program: Program, keep_inputs: bool = False) -> dict[Buffer, Block]:
    """In the order of first use. With `keep_inputs`, no unit overwrites its inputs, so it can be repeated."""
    blocks: dict[Buffer, Block] = {}
    time = 0

    def use(operands: Iterable[Operand | None]) -> None:
        for buffer in (operand.buffer for operand in operands if isinstance(operand, BufferView)):
            blocks[buffer] = Block(buffer.nbytes, blocks[buffer].first if buffer in blocks else time, time)

    use(map(program.tensors.get, program.inputs))
    for unit in program.units:
        # Another processor may make or read a tensor, so one that crosses a cut lives from unit to unit.
        use(map(program.tensors.get, unit.inputs))
        for step in unit.steps:
            use(step.operands)
            time += 1
        use(map(program.tensors.get, (*unit.outputs, *(unit.inputs if keep_inputs else ()))))
        time += 1
    use(map(program.tensors.get, program.outputs))
    return blocks


def assign_in_order(blocks: Mapping[Buffer, Block], alignment: int) -> Arena:
    """One after the other, so that a buffer keeps its content between runs."""
    *offsets, total = accumulate((x.size + -x.size % alignment for x in blocks.values()), initial=0)
    return Arena(dict(zip(blocks, offsets, strict=True)), total)


def assign_offsets(blocks: Mapping[Buffer, Block], alignment: int) -> Arena:
    """Blocks that are alive together do not overlap.

    The largest go first, each into the lowest gap, which keeps the arena small and so mostly in cache.
    """
    offsets, total = dict[Buffer, int](), 0
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for buffer, block in sorted(blocks.items(), key=lambda item: -item[1].size):
        size = -(-block.size // alignment) * alignment
        steps = range(block.first, block.last + 1)
        offset = 0
        for start, end in sorted({span for step in steps for span in taken[step]}):
            if offset + size <= start:
                break
            offset = max(offset, end)
        for step in steps:
            taken[step].append((offset, offset + size))
        offsets[buffer], total = offset, max(total, offset + size)
    return Arena(offsets, total)


def assign_by_owner(blocks: Mapping[Buffer, Block], alignment: int, threads: int) -> Arena:
    """As `assign_offsets`, but each address is always written by the same thread, or nearly so.

    Threads take equal bands of a tensor, and writing a line that another core's cache holds is several times
    slower than fetching it. So blocks share a place only around a common centre and, with more than two
    bands, only if their sizes are close. The sizes may be open: a place is as large as its largest block.
    """
    lines = {buffer: greatest(-(-block.size // alignment), 0) for buffer, block in blocks.items()}
    places: list[
        tuple[int, list[Buffer], set[int]]
    ] = []  # typical size, blocks, and the steps at which it is taken
    for buffer, block in sorted(blocks.items(), key=lambda item: -typical(item[1].size)):
        size, steps = typical(lines[buffer]), range(block.first, block.last + 1)
        alike = (place for place in places if threads <= 2 or place[0] <= size * (1 + 1 / threads))
        place = next((place for place in alike if place[2].isdisjoint(steps)), None)
        if place is None:
            places.append(place := (size, [], set()))
        place[1].append(buffer)
        place[2].update(steps)
    offsets, total = dict[Buffer, int](), 0
    for _, buffers, _ in places:
        size = reduce(greatest, dict.fromkeys(lines[buffer] for buffer in buffers))
        offsets |= {buffer: (total + (size - lines[buffer]) // 2) * alignment for buffer in buffers}
        total += size
    return Arena(offsets, total * alignment)
