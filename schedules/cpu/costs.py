"""The machine model behind f. Its unit is the slot: the time of one vector multiply-add at a core's peak.

A core of any width does about one vector load and half a vector store in a slot, and its caches and memory
keep about the same pace with it, so the same figures serve every instruction set. They were fitted to timings
of the generated kernels; docs/winograd.md has the method.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from slicewright.schedules.workloads import Epilogue
from slicewright.targets.cpu import CpuSpec


@dataclass
class Rates:
    """In slots, but for the shares."""

    load: float = 0.1  # what a load adds to a step of a product whose multiply-adds are the limit
    latency: float = 4.0  # the least that a step takes, as it waits for the one before
    store: float = 1.2
    tile: float = 6.0  # entering and leaving a product's loop
    run: float = 2.3  # going on to the next row of a window
    operation: float = 1.0  # an add or a multiply-add of a transform or an epilogue
    patch: float = 1.5  # a value's way through a transform's two passes
    task: float = 330.0
    l2: float = 0.25  # a vector from the second cache, beyond what the loop hides
    l3: float = 3.7  # a vector from the last cache, in a product
    far: float = 1.5  # the same in a transform
    scatter: float = 5.0  # a transformed vector stored there
    piece: float = 3.0  # starting on a part of a pixel that lies there
    crossing: float = 14.0  # a vector that another core has written
    memory: float = 10.0  # a vector from main memory, for one core
    contention: float = 0.45  # the share that each further core adds to that
    exposed: float = 0.15  # the share of the shorter of computing and fetching that the longer does not hide
    uneven: float = 0.08  # the share by which one thread's last task outlasts another's
    l2_share: float = 1.0  # how much of the second cache a working set can count on


RATES = Rates()
LONGEST_TASK = 3e6  # slots, about a millisecond: a run can only be stopped between tasks


def product_registers(rows: int, vectors: int) -> int:
    """Accumulators, a vector of each column, and the broadcast."""
    return rows * vectors + vectors + 1


def product_slots(tiles: int, rows: int, vectors: int, columns: int, depth: int) -> float:
    """`tiles` rows by `columns` vectors, in register tiles of `rows` x `vectors`, stores included."""
    total = 0.0
    for height, down in _blocks(tiles, rows):
        for width, across in _blocks(columns, vectors):
            loads = height + width
            step = max(height * width + RATES.load * loads, loads, RATES.latency)
            total += down * across * (depth * step + RATES.store * height * width + RATES.tile)
    return total


def epilogue_slots(epilogue: Epilogue) -> float:
    """For one vector."""
    return RATES.operation * (len(epilogue.operations) + len(epilogue.operands))


def missed(working_set: float, capacity: float) -> float:
    """The share of a cyclic sweep over `working_set` bytes that misses a cache."""
    return min(max((working_set / capacity - 0.7) / 0.7, 0.0), 1.0)


def memory_rate(spec: CpuSpec) -> float:
    return RATES.memory * (1 + RATES.contention * (min(spec.threads, 8) - 1))


def overlapped(computing: float, fetching: float) -> float:
    return max(computing, fetching) + RATES.exposed * min(computing, fetching)


def in_parallel(slots: float, spec: CpuSpec, *splits: tuple[float, int]) -> float:
    """The time of the busiest thread, when each of `splits` cuts equal items into parts: (items, parts)."""
    tasks = math.prod(parts for _, parts in splits)
    if spec.threads == 1:
        return slots + RATES.task * tasks
    rounds = -(-tasks // spec.threads)
    largest = math.prod(min(math.ceil(items / parts) / items, 1) for items, parts in splits)
    # Threads never run quite alike, and only a whole task can be taken over.
    return slots * ((rounds - 1) / tasks + (1 + RATES.uneven) * largest) + RATES.task * rounds


def part_counts(items: int, threads: int) -> list[int]:
    """The numbers of parts worth trying for `items` equal items."""
    counts = {-(-items // size) for size in _steps(items)} | {count * threads for count in (1, 2, 3, 4, 6, 8)}
    counts |= {-(-count // threads) * threads for count in counts}
    return sorted(count for count in counts if count <= items)


def row_counts(tiles: int, most: int) -> list[int]:
    """Heights of a register tile up to `most`: the three greatest that leave the last tile fullest."""
    return sorted({-(-tiles // -(-tiles // rows)) for rows in range(1, most + 1)})[-3:]


def _steps(limit: int) -> Iterator[int]:
    size = 1
    while size < limit:
        yield size
        size += max(size // 2, 1)
    yield limit


def _blocks(total: int, size: int) -> list[tuple[int, int]]:
    """(size, count) of the whole blocks and of the short last one."""
    whole, rest = divmod(total, size)
    return [(size, whole), (rest, 1)] if rest else [(size, whole)]
