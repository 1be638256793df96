"""An attention to find a kernel for, the kernel's parameters, and their f and g."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from slicewright.schedules.composites import Attention
from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.problem import Candidate
from slicewright.schedules.sizes import Size, is_open, typical
from slicewright.schedules.workloads import View
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.micro_kernels import FMA

_EXPONENTIAL = 14  # slots for a vector of weights
_FEW = 1 / 3  # of a vector: so many queries take less time one by one than the whole vector does
_LEAST_OPEN_LENGTH = 64  # a tile for many queries also serves few, but not the other way round


@dataclass(frozen=True)
class AttentionConfig:
    rows: int  # keys in a register tile of scores, and channels in one of results
    vectors: int  # of queries, in a tile
    keys: int  # in a block; a multiple of `rows`
    tiles: int = 1  # in a task
    unroll: int = 4


@dataclass(frozen=True)
class AttentionProblem:
    """Each view is as `Matrices.view` gives it. Queries and the output have their channels innermost."""

    workload: Attention
    queries: View
    keys: View
    values: View
    operands: tuple[View, ...]  # the workload's that are tensors; one that varies by query has them innermost
    output: View
    spec: CpuSpec

    @property
    def views(self) -> tuple[View, ...]:
        return self.queries, self.keys, self.values, *self.operands, self.output

    @property
    def heads(self) -> int:
        """Of all samples."""
        return math.prod(self.output.shape[:-2])

    @property
    def length(self) -> int:
        """The number of queries."""
        return self.queries.shape[-2]

    @property
    def context(self) -> int:
        """The number of keys."""
        return self.keys.shape[-2]

    @property
    def depth(self) -> int:
        """The channels of a query and of a key."""
        return self.queries.shape[-1]

    @property
    def width(self) -> int:
        """The channels of a value."""
        return self.values.shape[-1]

    def query_vectors(self, length: int) -> int:
        """The vectors that `length` queries go into. A few that are left over go one by one instead."""
        lanes, plain = self.spec.isa.lanes, self.keys.strides[-1] == self.values.strides[-1] == 1
        few = int(_FEW * lanes) if plain else 0
        return (length + lanes - 1 - few) // lanes

    @property
    def usual_sizes(self) -> tuple[int, int, int, int, int]:
        """The heads, length, context, depth and width that a kernel is chosen for."""
        length, context = (
            max(n.typical, _LEAST_OPEN_LENGTH) if isinstance(n, Size) else n
            for n in (self.length, self.context)
        )
        return max(typical(self.heads), 1), length, context, self.depth, self.width


def candidates(problem: AttentionProblem) -> list[Candidate[AttentionConfig]]:
    model = _Model(problem)
    return [
        Candidate(x, model.f(x), costs.product_registers(FMA, x.rows, x.vectors), problem.spec.isa.registers)
        for x in model.configs()
    ]


def default_config(problem: AttentionProblem) -> AttentionConfig:
    return min((x for x in candidates(problem) if x.usable), key=lambda x: x.f).config


class _Model:
    def __init__(self, problem: AttentionProblem) -> None:
        self.spec, self.operations = problem.spec, len(problem.workload.operations)
        self.heads, length, self.context, self.depth, self.width = problem.usual_sizes
        self.vectors, self.open = max(problem.query_vectors(length), 1), is_open(problem)

    def configs(self) -> Iterator[AttentionConfig]:
        for vectors in range(1, min(self.vectors, 4) + 1):
            tiles = -(-self.vectors // vectors)
            unrolled = min(costs.most_unrolled_rows(FMA, vectors, self.spec), 16)
            most = min(costs.most_rows(FMA, vectors, self.spec), 16)
            if most < vectors:  # so flat a tile has too few sums to hide the multiply-adds' latency
                return
            a_task = costs.LONGEST_TASK // (vectors * self.context * (self.depth + self.width))
            for rows in sorted({unrolled, 1 << most.bit_length() - 1}):
                for keys in sorted(
                    {min(keys // rows, -(-self.context // rows)) * rows for keys in (64, 128, 256)}
                ):
                    for count in (1, 2, 4, 8):
                        if count == 1 or (count <= min(a_task, tiles) and not self.open):
                            yield AttentionConfig(rows, vectors, keys, count)

    def f(self, config: AttentionConfig) -> float:
        spec, rows, vectors = self.spec, config.rows, config.vectors
        blocks, tiles = -(-self.context // config.keys), -(-self.vectors // vectors)
        slots = costs.product_slots(FMA, self.context, rows, vectors, self.vectors, self.depth, spec)
        for keys, count in costs.blocks(self.context, config.keys):
            slots += count * costs.product_slots(FMA, self.width, rows, vectors, self.vectors, keys, spec)
        slots += self.vectors * (self.context + 2 * blocks) * (_EXPONENTIAL + self.operations)
        # A product keeps a block's weights in the first cache, beside the queries or the block's values.
        weights, others = config.keys * vectors, max(self.depth * vectors, config.keys * rows / 4)
        misses = costs.missed((weights + others) * spec.isa.vector_bytes, spec.l1)
        slots += spec.rates.l2 * misses * self.vectors * self.context * (self.depth + self.width) / rows
        slots += spec.rates.l3 * tiles * self.context * (self.depth + self.width) / spec.isa.lanes
        splits = (self.heads, self.heads), (tiles, -(-tiles // config.tiles))
        return costs.in_parallel(slots * self.heads, spec, *splits)
