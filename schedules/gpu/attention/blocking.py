"""How attention is cut among blocks and threads, with each cut's f and g. No TVM is imported here."""

import itertools
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.gpu.tiling import Size, Tiling
from slicewright.schedules.gpu.work import Work
from slicewright.schedules.workloads import OperandTypes
from slicewright.targets.micro_kernels import LANE_BYTES, MicroKernel

_WEIGHT = 24  # instructions to turn one score into a weight
_WIDEST_HEAD = 256  # whose sums fit the registers of one warp
_MOST_SCORES = 16  # that one thread does that for; their code is unrolled


@dataclass(frozen=True)
class Extents:
    heads: int  # of all samples
    queries: int
    keys: int
    depth: int  # the channels of a query and of a key
    width: int  # those of a value


@dataclass(frozen=True)
class Blocking:
    """A block takes `scores.height` queries of one head, and meets `scores.width` keys at a time."""

    scores: Tiling  # queries times keys; a step is the whole depth
    results: Tiling  # weights times values

    @property
    def in_warps(self) -> bool:
        """Whether it is one from `blocking_in_warps`, to which the properties below do not apply."""
        return self.scores.ahead > 0

    @property
    def team(self) -> int:
        """The threads that share a query's softmax."""
        return self.scores.q // self.scores.height

    @property
    def in_place(self) -> bool:
        """Whether a weight is as wide as the score that it is made from."""
        return self.results.micro_kernel.left == "float32"

    @property
    def shared_bytes(self) -> int:
        scores = 0 if self.in_place else self.scores.height * (self.scores.width + 4)
        partial_results = 2 * self.scores.q + self.scores.height
        return self.scores.step_bytes + self.results.step_bytes + LANE_BYTES * (scores + partial_results)

    @property
    def _fetches(self) -> int:
        """A thread's quads of keys and values."""
        return sum(-(-one.step * one.width // (4 * one.q)) for one in (self.scores, self.results))

    @property
    def registers(self) -> int:
        """g: both sets of sums, the next keys and values, the operands in use, and addresses."""
        both = self.scores, self.results
        operands = max(4 * one.rows + 2 * one.columns for one in both)
        return sum(one.rows * one.columns for one in both) + 6 * self._fetches + operands + 48

    def seconds(self, extents: Extents, spec: GpuSpec) -> float:
        """f."""
        height, keys = self.scores.height, self.scores.width
        blocks, steps = extents.heads * -(-extents.queries // height), -(-extents.keys // keys)
        costs = [one.step_costs(Size(1, 1, 1, 1), spec) for one in (self.scores, self.results)]
        softmax = _WEIGHT * keys // self.team + 2 * self.team
        step = max(sum(alone for _, alone in costs) + 2 * softmax, spec.latency) + 5 * spec.barrier
        moved = LANE_BYTES * (extents.depth + extents.width)
        work = Work(
            blocks,
            self.scores.q,
            self.registers,
            self.shared_bytes,
            busy=steps * (sum(busy for busy, _ in costs) + softmax / 4),
            alone=2 * spec.latency + steps * step,
            cache_bytes=blocks * (height + steps * keys) * moved,
        )
        return work.seconds(spec, 0, extents.heads * (extents.queries + extents.keys) * moved)


def blocking_in_warps(extents: Extents, spec: GpuSpec) -> Blocking | None:
    """For float16 that lies in octets. A multiprocessor has four tensor cores, so a block has four warps."""
    micro = next((x for x in spec.micro_kernels(OperandTypes()) if x.name == "mma_float16"), None)
    queries, keys, depth, width = (x + -x % 16 for x in astuple(extents)[1:])
    height, keys = (min(max(x, 16), 64) for x in (queries, keys))
    shared = 2 * ((height + 2 * keys) * (depth + 8) + 2 * keys * (width + 8))
    if micro is None or shared > spec.tensor_shared or width > _WIDEST_HEAD:
        return None
    scores = Tiling(height // 2, 4, 2, keys // 4, depth, micro_kernel=micro, ahead=1)
    return Blocking(scores, replace(scores, columns=width // 4, step=keys))


def best_blocking(extents: Extents, spec: GpuSpec) -> Blocking | None:
    """None if a head's channels are too many for a block's shared memory or registers."""
    fitting = (
        one
        for one in _blockings(extents, spec)
        if one.shared_bytes <= spec.block_shared and one.registers <= spec.capacity(one.scores.q)
    )
    return min(fitting, key=lambda one: one.seconds(extents, spec), default=None)


def _blockings(extents: Extents, spec: GpuSpec) -> Iterator[Blocking]:
    sides = (8, 16, 32, 64)
    for micro, q, height, keys in itertools.product(
        spec.micro_kernels(OperandTypes()), spec.block_sizes(), sides, sides
    ):
        unit = max(micro.depth, 8)
        if q % height or keys % unit or not 1 <= height * keys / q <= _MOST_SCORES:
            continue
        scores = [
            x
            for x in _tilings(micro, q, height, keys, extents.depth + -extents.depth % unit)
            if x.width == keys
        ]
        yield from itertools.starmap(
            Blocking, itertools.product(scores, _tilings(micro, q, height, extents.width, keys))
        )


def _tilings(micro: MicroKernel, q: int, height: int, width: int, step: int) -> Iterator[Tiling]:
    """Those that are `height` high and at least `width` wide."""
    # The least threads down and across, and the least rows and columns of each.
    downs, acrosses, rows, columns = (8, 4, 2, 64 // micro.depth) if micro.cores > 1 else (2, 2, 1, 4)
    for across in (acrosses << doublings for doublings in range(5)):
        if q % (across * downs) == 0 and height % (q // across * rows) == 0:
            own = -(-width // (across * columns)) * columns
            yield Tiling(q // across, across, height * across // q, own, step, micro_kernel=micro)
