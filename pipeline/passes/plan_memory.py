"""Places buffers in one arena, so that a run allocates nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Block:
    size: int
    first: int  # the first and the last step that need it
    last: int


def assign_offsets(blocks: Sequence[Block], alignment: int) -> tuple[list[int], int]:
    """Each block's offset, and the arena's size. Blocks that are alive together do not overlap.

    The largest go first, each into the lowest gap, which keeps the arena small and so mostly in cache.
    """
    offsets, total = [0] * len(blocks), 0
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for number in sorted(range(len(blocks)), key=lambda number: -blocks[number].size):
        block = blocks[number]
        size = -(-block.size // alignment) * alignment
        steps = range(block.first, block.last + 1)
        offset = 0
        for start, end in sorted({span for step in steps for span in taken[step]}):
            if offset + size <= start:
                break
            offset = max(offset, end)
        for step in steps:
            taken[step].append((offset, offset + size))
        offsets[number], total = offset, max(total, offset + size)
    return offsets, total


def assign_by_owner(blocks: Sequence[Block], alignment: int, threads: int) -> tuple[list[int], int]:
    """As `assign_offsets`, but each address is always written by the same thread, or nearly so.

    Threads take equal bands of a tensor, and writing a line that another core's cache holds is several times
    slower than fetching it. So blocks share a place only around a common centre and, with more than two
    bands, only if their sizes are close.
    """
    offsets, total = [0] * len(blocks), 0
    places: list[tuple[int, int, set[int]]] = []  # offset, size, and the steps at which it is taken
    for number in sorted(range(len(blocks)), key=lambda number: -blocks[number].size):
        block = blocks[number]
        size, steps = -(-block.size // alignment), range(block.first, block.last + 1)
        alike = (place for place in places if threads <= 2 or place[1] <= size * (1 + 1 / threads))
        place = next((place for place in alike if place[2].isdisjoint(steps)), None)
        if place is None:
            places.append(place := (total, size, set()))
            total += size
        place[2].update(steps)
        offsets[number] = (place[0] + (place[1] - size) // 2) * alignment
    return offsets, total * alignment
