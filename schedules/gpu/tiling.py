"""How a matrix product is cut among blocks and threads, with the registers and the time that each cut takes.

The counts follow the code that `product` writes. No TVM is imported here.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from slicewright.schedules.gpu.spec import WARP, GpuSpec
from slicewright.schedules.workloads import OperandTypes
from slicewright.targets.micro_kernels import FMA, MicroKernel

MEMORY_LATENCY = 600  # cycles from a load's issue to its use
BARRIER = 60  # cycles to write shared memory, meet, and read it again
_CACHE_BYTES_A_CYCLE = 24  # that L2 feeds one multiprocessor
_MOST_BLOCKS = 16  # resident in a multiprocessor
_FLOAT32 = OperandTypes()


@dataclass(frozen=True)
class Size:
    """`batch` products of a `rows` x `depth` matrix with a `depth` x `columns` one."""

    batch: int
    rows: int
    columns: int
    depth: int
    gathered: bool = False  # the left matrix is read out of an image, with a test for the border
    scalar: bool = False  # the left matrix cannot be read in quads


@dataclass(frozen=True)
class Tiling:
    """`down` x `across` threads, each with `rows` x `columns` sums, advance through the depth by `step`.

    The depth is shared between `splits` blocks, whose sums a second launch adds up.
    """

    down: int
    across: int
    rows: int
    columns: int
    step: int
    splits: int = 1
    micro_kernel: MicroKernel = FMA

    @property
    def q(self) -> int:
        return self.down * self.across

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.columns

    @property
    def pitch(self) -> int:
        """Floats between rows of the left tile. The extra quad puts neighbouring rows in different banks."""
        return self.step + 4

    @property
    def left_quads(self) -> int:
        """What one thread fetches in a step."""
        return math.ceil(self.height * self.step / 4 / self.q)

    @property
    def right_quads(self) -> int:
        return math.ceil(self.width * self.step / 4 / self.q)

    @property
    def shared_bytes(self) -> int:
        left, right, _ = self.micro_kernel.operand_bytes
        return 2 * (left * self.height * self.pitch + right * self.step * self.width)

    def steps(self, size: Size) -> int:
        return math.ceil(size.depth / (self.step * self.splits))

    def grid(self, size: Size) -> tuple[int, int, int, int]:
        """Blocks along the splits, the batch, the rows and the columns."""
        return (
            self.splits,
            size.batch,
            math.ceil(size.rows / self.height),
            math.ceil(size.columns / self.width),
        )

    def registers(self, size: Size) -> int:
        """Sums, a quad of each row, this and the next right values, the fetched quads, and addresses."""
        micro = self.micro_kernel
        values = self.rows * self.columns * micro.sum_registers + micro.spare_registers
        values += 4 * self.rows * micro.left_registers + 2 * self.columns * micro.right_registers
        per_left_quad = 4 + (4 if size.gathered else 2) + 2 * size.scalar
        return values + per_left_quad * self.left_quads + 5 * self.right_quads + 28

    def seconds(self, size: Size, spec: GpuSpec) -> float:
        blocks, steps = math.prod(self.grid(size)), self.steps(size)
        left_bytes, right_bytes, sum_bytes = self.micro_kernel.operand_bytes
        multiplies = self.step * self.rows * self.columns / self.micro_kernel.rate
        shared_reads = self.step * (self.rows + self.columns) // 4
        per_left_quad = (10 if size.gathered else 4) * (4 if size.scalar else 1)
        fetches = per_left_quad * self.left_quads + 4 * self.right_quads + 16
        instructions = multiplies + shared_reads + fetches
        # Shared memory takes two cycles for a warp's quads when lanes pair up, and four to write them.
        shared_cycles = 2 * shared_reads + 4 * (self.left_quads + self.right_quads)
        warp_cycles = _overlapped(max(multiplies * WARP / spec.lanes, instructions / 4), shared_cycles)
        ending = 40 + 6 * self.rows * self.columns
        read = steps * self.step * (left_bytes * self.height + right_bytes * self.width)
        work = Work(
            blocks,
            self.q,
            self.registers(size),
            self.shared_bytes,
            busy=steps * warp_cycles + ending / 4,
            alone=2 * MEMORY_LATENCY + steps * (max(1.5 * instructions, MEMORY_LATENCY) + BARRIER) + ending,
            cache_bytes=blocks * (read + sum_bytes * self.height * self.width),
        )
        sums = size.batch * size.rows * size.columns
        left = size.batch * size.rows * size.depth // (4 if size.gathered else 1)
        weights = size.batch * size.depth * size.columns
        seconds = work.seconds(
            spec, right_bytes * weights, left_bytes * left + sum_bytes * sums * self.splits
        )
        if self.splits > 1:
            seconds += streaming_seconds(spec, sums // 4, 128, 32, 8 * self.splits, 16 * (self.splits + 1))
        return seconds


@dataclass(frozen=True)
class Work:
    """One launch."""

    blocks: int
    threads: int
    registers: int
    shared_bytes: int
    busy: float  # cycles for which one warp occupies its multiprocessor
    alone: float  # cycles that a block takes with a multiprocessor to itself
    cache_bytes: int  # moved to and from L2

    def seconds(self, spec: GpuSpec, weight_bytes: int, tensor_bytes: int) -> float:
        """Weights come from device memory; tensors only as far as they outgrow half of the cache."""
        resident = min(
            _MOST_BLOCKS,
            spec.resident_threads // self.threads,
            spec.register_file // (self.threads * self.registers),
            spec.resident_shared // (self.shared_bytes + 1024),
        )
        queued = math.ceil(self.blocks / spec.multiprocessors)
        limits = (
            queued * math.ceil(self.threads / WARP) * self.busy / spec.clock,
            math.ceil(queued / max(resident, 1)) * self.alone / spec.clock,
            queued * self.cache_bytes / self.blocks / _CACHE_BYTES_A_CYCLE / spec.clock,
            (weight_bytes + max(0, tensor_bytes - spec.cache // 2)) / spec.bandwidth,
        )
        return spec.launch + _overlapped(*limits)


def _overlapped(*times: float) -> float:
    """Work on different units overlaps, but not perfectly: a little more than the longest."""
    return sum(time**3 for time in times) ** (1 / 3)


def streaming_seconds(
    spec: GpuSpec, items: int, q: int, registers: int, instructions: int, nbytes: int
) -> float:
    """A launch in which each of `items` threads reads, computes and writes once, and moves `nbytes`."""
    blocks = max(math.ceil(items / q), 1)
    alone = 2 * MEMORY_LATENCY + 2 * instructions
    work = Work(blocks, q, registers, 0, instructions * WARP / spec.lanes, alone, items * nbytes)
    return work.seconds(spec, 0, items * nbytes)


def tilings(size: Size, spec: GpuSpec, q: int, types: OperandTypes) -> Iterator[Tiling]:
    """The unsplit tilings with `q` threads that fit shared memory, whatever their registers."""
    shapes = ((1, 4), (2, 4), (4, 4), (8, 4), (4, 8), (8, 8))
    choices = itertools.product(spec.micro_kernels(types), (2, 4, 8, 16, 32), shapes, (8, 16, 32))
    for micro, across, (rows, columns), step in choices:
        if q % (2 * across):
            continue
        tiling = Tiling(q // across, across, rows, columns, step, micro_kernel=micro)
        # A thread keeps one position along the step on the left, and one column on the right.
        regular = q % (step // 4) == 0 and q % (tiling.width // 4) == 0
        # Narrower rows would use only a part of each 128-byte line that they fetch.
        coalesced = tiling.width >= min(32, size.columns)
        if regular and coalesced and tiling.shared_bytes <= spec.block_shared:
            yield tiling


def best_tiling(size: Size, spec: GpuSpec, types: OperandTypes = _FLOAT32) -> Tiling | None:
    """The fastest whose registers fit. The depth is only split where the blocks would not fill the device."""
    fitting = []
    for q in spec.block_sizes():
        for tiling in tilings(size, spec, q, types):
            if tiling.registers(size) > spec.capacity(q):
                continue
            fitting.append(tiling)
            blocks = math.prod(tiling.grid(size))
            for splits in (2, 3, 4, 6, 8, 12, 16, 24, 32, 64):
                if blocks * splits <= 8 * spec.multiprocessors and size.depth >= 2 * splits * tiling.step:
                    fitting.append(replace(tiling, splits=splits))
    return min(fitting, key=lambda tiling: tiling.seconds(size, spec), default=None)
