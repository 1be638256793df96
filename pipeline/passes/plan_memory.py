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
