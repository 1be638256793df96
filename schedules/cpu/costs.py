"""What every CPU kernel's f and g are made of. Times are in slots: see `targets.rates`.

docs/winograd.md derives the formulas.
"""

import math
from collections.abc import Iterator

from slicewright.schedules.sizes import greatest, least
from slicewright.schedules.workloads import Epilogue
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.micro_kernels import LANE_BYTES, MicroKernel, element_bytes

LONGEST_TASK = 3e6  # slots, about a millisecond: a run can only be stopped between tasks
_LOOP_INSTRUCTIONS = 4


def lane_share(dtype: str) -> float:
    """The vectors that hold one value of `dtype` for each lane."""
    return element_bytes(dtype) / LANE_BYTES


def product_registers(micro: MicroKernel, rows: int, vectors: int) -> int:
    """Accumulators, a vector of each column, and the broadcast."""
    operands = vectors * micro.right_registers + micro.left_registers
    return rows * vectors * micro.sum_registers + operands + micro.spare_registers


def most_rows(micro: MicroKernel, vectors: int, spec: CpuSpec) -> int:
    """The tallest register tile of that width that fits."""
    return (spec.isa.registers - product_registers(micro, 0, vectors)) // (vectors * micro.sum_registers)


def most_unrolled_rows(micro: MicroKernel, vectors: int, spec: CpuSpec) -> int:
    """As `most_rows`. LLVM overlaps the steps of an unrolled loop, and spills unless registers are spare."""
    spare = spec.isa.registers // 10
    return (spec.isa.registers - spare - product_registers(micro, 0, vectors)) // (
        vectors * micro.sum_registers
    )


def unrolling_gain(steps: float, sums: int, unroll: int, spec: CpuSpec) -> float:
    """A loop's own instructions cost as much as loads, and the rates include them once a step.

    A tile with few `sums` gains nothing, since it waits for its loads or its own results.
    """
    bound_by_arithmetic = sums >= spec.isa.registers // 2
    return steps * _LOOP_INSTRUCTIONS * spec.rates.load * (1 - 1 / unroll) * bound_by_arithmetic


def step_slots(micro: MicroKernel, rows: int, vectors: int, spec: CpuSpec) -> float:
    """One step of a register tile is bound by its multiply-adds, by its loads or by latency."""
    loads = rows + vectors
    return max(rows * vectors * micro.time + spec.rates.load * loads, loads, spec.rates.latency)


def product_slots(
    micro: MicroKernel, tiles: int, rows: int, vectors: int, columns: int, depth: int, spec: CpuSpec
) -> float:
    """`tiles` rows by `columns` vectors, in register tiles of `rows` x `vectors`, stores included."""
    total, steps, rates = 0.0, -(-depth // micro.depth), spec.rates
    for height, down in blocks(tiles, rows):
        for width, across in blocks(columns, vectors):
            multiplying = steps * step_slots(micro, height, width, spec)
            total += down * across * (multiplying + rates.store * height * width + rates.tile)
    return total


def epilogue_slots(epilogue: Epilogue, spec: CpuSpec) -> float:
    """For one vector."""
    return spec.rates.operation * (len(epilogue.operations) + len(epilogue.operands))


def missed(working_set: float, capacity: float) -> float:
    """The share of a cyclic sweep over `working_set` bytes that misses a cache."""
    return min(max((working_set / capacity - 0.7) / 0.7, 0.0), 1.0)


def memory_rate(spec: CpuSpec) -> float:
    return spec.rates.memory * (1 + spec.rates.contention * (min(spec.threads, 8) - 1))


def overlapped(computing: float, fetching: float, spec: CpuSpec, exposure: float = 1.0) -> float:
    return max(computing, fetching) + exposure * spec.rates.exposed * min(computing, fetching)


def in_parallel(slots: float, spec: CpuSpec, *splits: tuple[float, int]) -> float:
    """The time of the busiest thread, when each of `splits` cuts equal items into parts: (items, parts)."""
    tasks = math.prod(parts for _, parts in splits)
    if spec.threads == 1:
        return slots + spec.rates.task * tasks
    rounds = -(-tasks // spec.threads)
    largest = math.prod(min(math.ceil(items / parts) / items, 1) for items, parts in splits)
    # Threads differ a little in speed, and an idle one can only take over a whole task.
    return slots * ((rounds - 1) / tasks + (1 + spec.rates.uneven) * largest) + spec.rates.task * rounds


def part_counts(items: int, threads: int) -> list[int]:
    """The numbers of parts worth trying for `items` equal items."""
    counts = {-(-items // size) for size in _steps(items)} | {count * threads for count in (1, 2, 3, 4, 6, 8)}
    counts |= {-(-count // threads) * threads for count in counts}
    return sorted(count for count in counts if count <= items)


def parts_for_requests(items: int, most: int, threads: int) -> int:
    """Parts of `most` of an open number of items, or of fewer if each thread then gets equally many parts."""
    parts = -(-items // most)
    return least(least(-(-parts // threads) * threads, greatest(parts - 1, 0) * threads + 1), items)


def row_counts(tiles: int, most: int) -> list[int]:
    """Heights of a register tile up to `most`: the three greatest that leave the last tile fullest."""
    return sorted({-(-tiles // -(-tiles // rows)) for rows in range(1, most + 1)})[-3:]


def _steps(limit: int) -> Iterator[int]:
    size = 1
    while size < limit:
        yield size
        size += max(size // 2, 1)
    yield limit


def blocks(total: int, size: int) -> list[tuple[int, int]]:
    """(size, count) of the whole blocks and of the short last one."""
    whole, rest = divmod(total, size)
    return [(size, whole), (rest, 1)] if rest else [(size, whole)]
